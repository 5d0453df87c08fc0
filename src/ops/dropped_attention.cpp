#include <ATen/ops/_softmax_backward_data.h>

#include "ops/attention.h"
#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

// A view of packed rows as [sequences, heads, length, head_width].
at::Tensor by_head(const at::Tensor& rows, const AttentionLayout& layout) {
  return rows.view({std::ssize(layout.query_offsets) - 1, -1, layout.heads, rows.size(1) / layout.heads})
      .transpose(1, 2);
}

at::Tensor weights_of(const at::Tensor& q, const at::Tensor& k) {
  return widened(q.mul(score_scale(q)).matmul(k.transpose(2, 3))).softmax(3);
}

}  // namespace

Attended dropped_attention(const Qkv& x, const AttentionLayout& layout, const Mask& mask) {
  if (mask.rate == 0) return attention(x, layout);
  TORCH_CHECK(!layout.causal, "attention with dropout expects no causal mask");
  const at::Tensor weights =
      dropout(weights_of(by_head(x.q, layout), by_head(x.k, layout)).to(x.v.scalar_type()), mask);
  return {.out = weights.matmul(by_head(x.v, layout)).transpose(1, 2).reshape(x.q.sizes())};
}

void dropped_attention_backward(const at::Tensor& dout, const Qkv& x, const Attended& forward,
                                const AttentionLayout& layout, const Mask& mask, const Qkv& grads) {
  if (mask.rate == 0) {
    attention_backward(dout, x, forward, layout, grads);
    return;
  }
  const at::ScalarType type = x.v.scalar_type();
  const at::Tensor q = by_head(x.q, layout).contiguous();
  const at::Tensor k = by_head(x.k, layout).contiguous();
  const at::Tensor dy = by_head(dout, layout).contiguous();
  const at::Tensor weights = weights_of(q, k);
  by_head(grads.v, layout).copy_(dropout(weights.to(type), mask).transpose(2, 3).matmul(dy));
  const at::Tensor dweights = widened(dropout(dy.matmul(by_head(x.v, layout).transpose(2, 3)), mask));
  const at::Tensor dscores = at::_softmax_backward_data(dweights, weights, 3, weights.scalar_type()).to(type);
  by_head(grads.q, layout).copy_(dscores.matmul(k).mul_(score_scale(q)));
  by_head(grads.k, layout).copy_(dscores.transpose(2, 3).matmul(q).mul_(score_scale(q)));
}

}  // namespace diptych::ops
