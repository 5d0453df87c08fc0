#include "models/vit/vit.h"

namespace diptych {
namespace {

const char* last_norm_name(const VitConfig& config) {
  if (config.is_open_clips()) return "ln_post";
  return config.norm_after_pool ? "fc_norm" : "norm";
}

}  // namespace

MakeBlock vit_blocks(const VitConfig& config) {
  const TransformerConfig& sizes = config.transformer;
  if (config.is_open_clips()) return usual_blocks(sizes, BlockInit::as_pytorch(sizes), Library::kOpenClip);
  const Init square = config.matrix_init(sizes.width, sizes.width);  // q, k and v are a square each.
  const Init mlp = config.matrix_init(sizes.width, sizes.mlp_width);
  return usual_blocks(sizes, {square, square, mlp, mlp}, Library::kTimm);
}

Vit::Vit(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess, const MakeBlock& make_block)
    : Encoder(scope),
      config_(config),
      embedding_(child(""), config, preprocess),
      projection_(config.is_open_clips() ? &declare("proj", {config.pooled_width(), config.embed_dim},
                                                    Init::normal(1 / std::sqrt(config.transformer.width)))
                                         : nullptr),
      norm_pre_(make_if<LayerNorm>(config.has_norm_pre, child(config.is_open_clips() ? "ln_pre" : "norm_pre"),
                                   config.transformer.width, config.transformer.norm_eps)),
      transformer_(child(config.is_open_clips() ? "transformer.resblocks" : "blocks"), config.transformer, make_block),
      pooler_(make_if<QueryPooler>(config.pooler_queries > 0, child("attn_pool"), config)),
      norm_(child(last_norm_name(config)), config.pooled_width(), config.transformer.norm_eps),
      latent_pool_(make_if<LatentPool>(config.pool == VitPool::kLatent, child("attn_pool"), config.latent_sizes())),
      pre_logits_(make_if<Linear>(
          config.pre_logits > 0, child("pre_logits.fc"), std::vector{config.pre_logits, config.transformer.width},
          config.matrix_init(config.transformer.width, config.pre_logits), Init::constant(0), Arithmetic::kFloat32)) {}

// timm counts a norm after the pooling with the head, and by its name the norm before the blocks with the last of them.
LayerGroups Vit::layer_groups() const {
  const bool norm_is_last = config_.norm_after_pool && !config_.is_open_clips();
  return groups_around(
      *this, transformer_,
      {pooler_.get(), norm_is_last ? nullptr : &norm_, config_.is_open_clips() ? nullptr : norm_pre_.get()},
      {&norm_, latent_pool_.get(), pre_logits_.get()}, projection_);
}

// Tokens are [images, tokens, width].
Encoded Vit::forward(const at::Tensor& pixels, const ImagePass& pass) const {
  auto [x, positions] = embedding_(pixels, pass);
  x = pass.dropout(x);
  if (norm_pre_) x = (*norm_pre_)(x);

  const bool needs_all = config_.pool != VitPool::kClassToken || pass.wants_tokens;
  Sequences sequences = Sequences::uniform(x.size(0), x.size(1), needs_all || pooler_ ? Keep::kAll : Keep::kFirst);
  sequences.positions = positions;
  x = transformer_(x.flatten(0, 1), sequences, pass.dropout).view({x.size(0), -1, x.size(2)});

  if (pooler_) x = (*pooler_)(x, needs_all ? config_.pooler_queries : 1);
  if (!config_.norm_after_pool) x = norm_(x);
  at::Tensor pooled = config_.norm_after_pool ? norm_(pool(x)) : pool(x);
  if (projection_ != nullptr) pooled = pooled.mm(projection_->tracked());
  if (pre_logits_) pooled = (*pre_logits_)(pooled).tanh();
  return {pooled, pass.wants_tokens ? x.slice(1, 1) : at::Tensor()};
}

at::Tensor Vit::pool(const at::Tensor& tokens) const {
  if (latent_pool_) return (*latent_pool_)(tokens, {});
  return config_.pool == VitPool::kAverage ? tokens.slice(1, 1).mean(1) : tokens.select(1, 0).contiguous();
}

}  // namespace diptych
