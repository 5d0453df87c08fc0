#include "nn/block.h"

#include "nn/embedding.h"

namespace diptych {

BlockInit BlockInit::as_pytorch(const TransformerConfig& config) {
  const Init by_width = Init::by_fan_in(config.width);
  return {Init::xavier(config.width, 3 * config.width), by_width, by_width, Init::by_fan_in(config.mlp_width)};
}

Branches usual_branches(const TransformerConfig& config, const BlockInit& init, Library library) {
  Attention::Options attention{config.width, init.qkv, init.out};
  Mlp::Options mlp{config.width, config.mlp_width, config.gelu, init.first, init.second};
  if (library == Library::kOpenClip) {
    attention.names = {"in_proj_", "out_proj"};
    mlp.names = {"c_fc", "c_proj"};
    mlp.zero_biases = false;
  }
  return {[attention](const Scope& scope) { return std::make_unique<Attention>(scope, attention); },
          [mlp](const Scope& scope) { return std::make_unique<Mlp>(scope, mlp); }};
}

PreNormBlock::PreNormBlock(const Scope& scope, const TransformerConfig& config, const Branches& branches,
                           Library library, bool attends_context)
    : Block(scope),
      norm_1_(child(library == Library::kTimm ? "norm1" : "ln_1"), config.width, config.norm_eps),
      attention_(branches.attention(child("attn"))),
      scale_1_(child(library == Library::kTimm ? "ls1" : "ls_1"), config.width, config.layer_scale),
      context_norm_(make_if<LayerNorm>(attends_context, child("ln_1_kv"), config.width, config.norm_eps)),
      norm_2_(child(library == Library::kTimm ? "norm2" : "ln_2"), config.width, config.norm_eps),
      mlp_(branches.mlp(child("mlp"))),
      scale_2_(child(library == Library::kTimm ? "ls2" : "ls_2"), config.width, config.layer_scale) {}

// x += attention(norm(x)), and then x += mlp(norm(x)). Each sum is made by the norm that follows it.
Stream PreNormBlock::forward(Stream x, const BlockPass& pass) const {
  using Site = Dropout::Site;
  const auto dropped = [&](const at::Tensor& y, Site site) { return pass.drop_path(pass.drop_values(y, site), site); };

  const at::Tensor attended = (*attention_)(norm_1_.after_adding(x), with_normalized_context(pass));
  x = {pick_rows(x.residual, pass.query_rows), scale_1_(dropped(attended, Site::kAttentionBranch))};

  const at::Tensor mixed = (*mlp_)(norm_2_.after_adding(x), pass.mask(Site::kActivation));
  return {x.residual, scale_2_(dropped(mixed, Site::kMlpBranch))};
}

// Once its keys and values are in `past`, the context is not looked at again.
BlockPass PreNormBlock::with_normalized_context(BlockPass pass) const {
  if (context_norm_ && (pass.past == nullptr || !pass.past->defined()))
    pass.context = context_norm_->for_linear(pass.context);
  return pass;
}

}  // namespace diptych
