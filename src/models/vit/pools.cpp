#include "models/vit/pools.h"

#include "nn/transformer.h"

namespace diptych {
namespace {

Linear in_fp32(const Scope& scope, int64_t outputs, int64_t inputs) {
  return {scope, {outputs, inputs}, Init::normal(0.02), Init::constant(0), Arithmetic::kFloat32};
}

}  // namespace

// open_clip does not pass the tower's epsilon on to the norms.
QueryPooler::QueryPooler(const Scope& scope, const VitConfig& config)
    : Layer(scope),
      width_(config.embed_dim),
      heads_(config.pooler_heads),
      query_(declare("query", {config.pooler_queries, width_}, Init::normal(1))),
      attention_(child("attn")),
      projections_(make_projections(config.transformer.width)),
      bias_(attention_.declare("in_proj_bias", {3 * width_}, Init::constant(0))),
      out_(attention_.child("out_proj"), {width_, width_}, Init::by_fan_in(width_)),
      query_norm_(child("ln_q"), width_, TransformerConfig().norm_eps),
      token_norm_(child("ln_k"), config.transformer.width, TransformerConfig().norm_eps) {}

// PyTorch's MultiheadAttention joins the three matrices if they have one shape.
std::vector<std::unique_ptr<Linear>> QueryPooler::make_projections(int64_t token_width) {
  std::vector<std::unique_ptr<Linear>> made;
  const auto add = [&](const char* name, int64_t outputs, int64_t inputs) {
    made.push_back(std::make_unique<Linear>(attention_.child(name), std::vector{outputs, inputs},
                                            Init::xavier(inputs, outputs), std::nullopt));
  };
  if (width_ == token_width) {
    add("in_proj_", 3 * width_, width_);
  } else {
    add("q_proj_", width_, width_);
    for (const char* name : {"k_proj_", "v_proj_"}) add(name, width_, token_width);
  }
  return made;
}

at::Tensor QueryPooler::forward(const at::Tensor& tokens, int64_t count) const {
  const auto project = [&, bias = bias_.tracked()](int64_t i, const at::Tensor& x) {
    if (projections_.size() == 1) return projections_[0]->slice(x, {i * width_, width_}, bias);
    return projections_[i]->slice(x, {0, width_}, bias.narrow(0, i * width_, width_));
  };
  const int64_t images = tokens.size(0);
  const at::Tensor context = token_norm_(tokens.flatten(0, 1));
  const at::Tensor queries = project(0, query_norm_(query_.tracked().narrow(0, 0, count)));
  const ops::AttentionLayout layout{Sequences::uniform(images, count, Keep::kAll).offsets,
                                    Sequences::uniform(images, tokens.size(1), Keep::kAll).offsets, heads_};
  const at::Tensor attended = attend({queries.repeat({images, 1}), project(1, context), project(2, context)},
                                     {.layout = std::make_shared<ops::AttentionLayout>(layout)});
  return out_(attended).to(at::kFloat).view({images, count, -1});
}

LatentPool::LatentPool(const Scope& scope, const TransformerConfig& sizes)
    : Layer(scope),
      heads_(sizes.heads),
      latent_(declare("latent", {1, 1, sizes.width}, Init::normal(1 / std::sqrt(sizes.width)))),
      q_(in_fp32(child("q"), sizes.width, sizes.width)),
      kv_(in_fp32(child("kv"), 2 * sizes.width, sizes.width)),
      out_(in_fp32(child("proj"), sizes.width, sizes.width)),
      norm_(child("norm"), sizes.width, sizes.norm_eps),
      mlp_(child("mlp"), {.width = sizes.width,
                          .hidden = sizes.mlp_width,
                          .gelu = sizes.gelu,
                          .first = Init::normal(0.02),
                          .second = Init::normal(0.02),
                          .arithmetic = Arithmetic::kFloat32}) {}

at::Tensor LatentPool::forward(const at::Tensor& tokens, const at::Tensor& mask) const {
  const std::vector<at::Tensor> weights = kv_.weight().tracked().chunk(2);
  const at::Tensor x = out_(attend_with_one_query(q_(latent_.tracked()[0]), tokens, weights[0], weights[1],
                                                  kv_.bias().chunk(2)[1], heads_, mask));
  return x.add(mlp_(norm_(x), {}));
}

}  // namespace diptych
