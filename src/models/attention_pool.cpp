#include "models/attention_pool.h"

#include <cmath>

#include "models/patch_tokens.h"
#include "ops/autograd.h"

namespace diptych {
namespace {

// PyTorch's MultiheadAttention joins the three matrices if they have one shape.
std::vector<Linear> declare_qkv(const Scope& scope, int64_t width, int64_t token_width) {
  const auto declare = [&](const char* name, int64_t outputs, int64_t inputs) {
    const Init xavier = Init::uniform(std::sqrt(6.0 / static_cast<double>(outputs + inputs)));
    return Linear(scope.declare(name, {outputs, inputs}, xavier), nullptr);
  };
  if (width != token_width) {
    return {declare("q_proj_weight", width, width), declare("k_proj_weight", width, token_width),
            declare("v_proj_weight", width, token_width)};
  }
  const Linear joined = declare("in_proj_weight", 3 * width, width);
  return {joined.outputs(0, width), joined.outputs(width, width), joined.outputs(2 * width, width)};
}

at::Tensor attend(const ops::Qkv& x, const ops::AttentionLayout& layout) {
  const ops::Qkv inputs{x.q.detach(), x.k.detach(), x.v.detach()};
  const ops::Attended attended = ops::attention(inputs, layout);
  if (!x.q.requires_grad()) return attended.out;
  return ops::with_joint_backward(attended.out, {x.q, x.k, x.v}, [=](const at::Tensor& dout) {
    const auto like = [](const at::Tensor& other) { return other.new_empty(other.sizes()); };
    const ops::Qkv grads{like(inputs.q), like(inputs.k), like(inputs.v)};
    ops::attention_backward(dout.contiguous(), inputs, attended, layout, grads);
    return std::vector{grads.q, grads.k, grads.v};
  });
}

}  // namespace

at::Tensor attend_with_one_query(const at::Tensor& queries, const at::Tensor& tokens, const at::Tensor& key_weight,
                                 const at::Tensor& value_weight, const at::Tensor& value_bias, int64_t heads) {
  const int64_t images = tokens.size(0), width = tokens.size(2), head_width = width / heads;
  const at::Tensor by_head = queries.div(std::sqrt(head_width)).view({-1, heads, head_width}).transpose(0, 1);
  const at::Tensor probes = by_head.bmm(key_weight.view({heads, head_width, width})).transpose(0, 1);
  const at::Tensor weights = probes.expand({images, heads, width}).bmm(tokens.transpose(1, 2)).softmax(2);
  const at::Tensor sums = weights.bmm(tokens).transpose(0, 1);  // [heads, images, width]
  const at::Tensor values = sums.bmm(value_weight.view({heads, head_width, width}).transpose(1, 2));
  return values.transpose(0, 1).reshape({images, width}).add(value_bias);
}

QueryPooler::QueryPooler(const Scope& scope, const VitTowerConfig& config, int64_t embed_dim)
    : heads_(config.pooler_heads),
      query_(scope.declare("query", {config.pooler_queries, embed_dim}, Init::normal(1))),
      qkv_(declare_qkv(scope / "attn", embed_dim, config.transformer.width)),
      qkv_bias_(scope.declare("attn.in_proj_bias", {3 * embed_dim}, Init::constant(0))),
      out_proj_(Linear::declare(scope, "attn.out_proj.", embed_dim, embed_dim, Init::by_fan_in(embed_dim),
                                Init::constant(0))),
      // open_clip does not pass the tower's epsilon on to these.
      ln_q_(scope / "ln_q", embed_dim, TransformerConfig().norm_eps),
      ln_k_(scope / "ln_k", config.transformer.width, TransformerConfig().norm_eps) {}

at::Tensor QueryPooler::operator()(const at::Tensor& tokens, int64_t count) const {
  const int64_t images = tokens.size(0);
  const std::vector<at::Tensor> biases = qkv_bias_->tracked().chunk(3);
  const auto project = [&](size_t i, const at::Tensor& x) {
    const at::Tensor product = qkv_[i](x);
    return product.add(biases[i]).to(product.scalar_type());
  };
  const at::Tensor context = ln_k_(tokens.flatten(0, 1));
  const at::Tensor queries = project(0, ln_q_(query_->tracked().narrow(0, 0, count)));
  const at::Tensor attended = attend({queries.repeat({images, 1}), project(1, context), project(2, context)},
                                     {Sequences::uniform(images, count, Keep::kAll).offsets,
                                      Sequences::uniform(images, tokens.size(1), Keep::kAll).offsets, heads_});
  return out_proj_(attended).to(at::kFloat).view({images, count, -1});
}

}  // namespace diptych
