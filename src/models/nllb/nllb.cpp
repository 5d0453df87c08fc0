#include "models/nllb/nllb.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <cmath>

namespace diptych {
namespace {

// In fp32, since the weights were trained with that rounding of the angles.
at::Tensor sinusoids(int64_t positions, int64_t width, c10::Device device) {
  const int64_t bands = width / 2;
  const at::Tensor rates =
      at::arange(bands, at::kFloat).mul_(-std::log(10'000) / static_cast<double>(bands - 1)).exp_();
  const at::Tensor angles = at::arange(positions, at::kFloat).unsqueeze(1).mul(rates);
  return at::cat({angles.sin(), angles.cos()}, 1).to(device);
}

// A pre-norm block, whose norms are listed after their branches.
class M2m100Block : public Block {
 public:
  M2m100Block(const Scope& scope, const TransformerConfig& sizes, Init init)
      : Block(scope),
        attention_(child("self_attn"), {sizes.width, init, {"k_proj", "v_proj", "q_proj", "out_proj"}, 2}),
        norm_1_(child("self_attn_layer_norm"), sizes.width, sizes.norm_eps),
        mlp_(child(""), {sizes.width, sizes.mlp_width, sizes.gelu, init, init}),
        norm_2_(child("final_layer_norm"), sizes.width, sizes.norm_eps) {}

 private:
  Stream forward(Stream x, const BlockPass& pass) const override {
    using Site = Dropout::Site;
    const at::Tensor attended = attention_(norm_1_.after_adding(x), pass);
    x = {pick_rows(x.residual, pass.query_rows), pass.drop_values(attended, Site::kAttentionBranch)};
    const at::Tensor mixed = mlp_(norm_2_.after_adding(x), pass.mask(Site::kActivation));
    return {x.residual, pass.drop_values(mixed, Site::kMlpBranch)};
  }

  SplitAttention attention_;
  LayerNorm norm_1_;
  Mlp mlp_;
  LayerNorm norm_2_;
};

}  // namespace

M2m100Encoder::M2m100Encoder(const Scope& scope, const TextConfig& config, const HubTextConfig& hub)
    : TextModel(scope),
      scale_(hub.scales_embeddings ? std::sqrt(config.transformer.width) : 1),
      positions_(sinusoids(hub.first_position() + config.context_length, config.transformer.width, runtime().device)),
      words_(child("embed_tokens"), config.vocab_size, config.transformer.width, Init::normal(hub.deviation)),
      transformer_(child("layers"), config.transformer,
                   [&](const Scope& place, int64_t /*index*/) {
                     return std::make_unique<M2m100Block>(place, config.transformer, Init::normal(hub.deviation));
                   }),
      norm_(child("layer_norm"), config.transformer.width, config.transformer.norm_eps) {}

at::Tensor M2m100Encoder::forward(const TextRows& rows, const Dropout& dropout) const {
  const at::Tensor positions = positions_.index_select(0, rows.positions);
  const at::Tensor embedded = dropout(words_(rows.ids).mul(scale_).add(positions));
  return norm_(transformer_(embedded, rows.sequences, dropout));
}

}  // namespace diptych
