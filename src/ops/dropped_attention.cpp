#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/arange.h>

#include "device/transfer.h"
#include "ops/attention.h"
#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

// Packed rows as [sequences, heads, length, head_width]. Shorter sequences are filled up with copies of their last row.
class ByHead {
 public:
  ByHead(const std::vector<int64_t>& offsets, int64_t heads, c10::Device device)
      : sequences_(std::ssize(offsets) - 1), heads_(heads) {
    for (int64_t i = 0; i < sequences_; ++i) length_ = std::max(length_, offsets[i + 1] - offsets[i]);
    if (sequences_ * length_ == offsets.back()) return;
    std::vector<int64_t> sources, places, is_padding;
    for (int64_t i = 0; i < sequences_; ++i) {
      for (int64_t row = offsets[i]; row < offsets[i] + length_; ++row) {
        if (row < offsets[i + 1]) places.push_back(std::ssize(sources));
        is_padding.push_back(row < offsets[i + 1] ? 0 : 1);
        sources.push_back(std::min(row, offsets[i + 1] - 1));
      }
    }
    sources_ = to_device(sources, device);
    places_ = to_device(places, device);
    is_padding_ = to_device(is_padding, device).ne(0).view({sequences_, 1, length_});
  }

  at::Tensor padded(const at::Tensor& rows) const { return sources_.defined() ? rows.index_select(0, sources_) : rows; }

  at::Tensor operator()(const at::Tensor& rows) const {
    return padded(rows).view({sequences_, length_, heads_, -1}).transpose(1, 2);
  }

  at::Tensor packed(const at::Tensor& x) const {
    const at::Tensor rows = x.transpose(1, 2).reshape({sequences_ * length_, -1});
    return places_.defined() ? rows.index_select(0, places_) : rows;
  }

  // `x` has four dimensions, of which `dim` counts the rows of a sequence.
  at::Tensor with_padding_at(double value, const at::Tensor& x, int64_t dim) const {
    return is_padding_.defined() ? x.masked_fill(is_padding_.unsqueeze(dim == 2 ? 3 : 2), value) : x;
  }

  // Each row of weights gets a key of its own, so that what is dropped does not depend on the padding.
  Mask for_weights(const Mask& mask) const {
    if (!mask.is_by_row) return mask;
    constexpr int64_t kHeadSpacing = 1 << 20;  // More than any sequence has keys.
    const at::Tensor heads = at::arange(heads_, mask.keys.options()).mul_(kHeadSpacing).view({1, heads_, 1});
    const at::Tensor keys = padded(mask.keys).view({sequences_, 1, length_}).add(heads);
    return {keys.bitwise_and_(int64_t{UINT32_MAX}).flatten(), mask.salt, mask.rate};
  }

 private:
  int64_t sequences_, heads_, length_ = 0;
  at::Tensor sources_, places_, is_padding_;  // Undefined if all have one length.
};

struct DroppedWeights {
  DroppedWeights(const Qkv& x, const AttentionLayout& layout, const Mask& given)
      : queries(layout.query_offsets, layout.heads, x.q.device()),
        keys(layout.key_offsets, layout.heads, x.q.device()),
        mask(queries.for_weights(given)),
        q(queries(x.q).contiguous()),
        k(keys(x.k).contiguous()),
        v(keys(x.v)),
        weights(
            keys.with_padding_at(-INFINITY, widened(q.mul(score_scale(q)).matmul(k.transpose(2, 3))), 3).softmax(3)),
        dropped(dropout(weights.to(v.scalar_type()), mask)) {
    TORCH_CHECK(!layout.causal, "attention with dropout expects no causal mask");
  }

  ByHead queries, keys;
  Mask mask;
  at::Tensor q, k, v, weights, dropped;
};

}  // namespace

Attended dropped_attention(const Qkv& x, const AttentionLayout& layout, const Mask& mask) {
  if (mask.rate == 0) return attention(x, layout);
  const DroppedWeights own(x, layout, mask);
  return {.out = own.queries.packed(own.dropped.matmul(own.v))};
}

void dropped_attention_backward(const at::Tensor& dout, const Qkv& x, const Attended& forward,
                                const AttentionLayout& layout, const Mask& mask, const Qkv& grads) {
  if (mask.rate == 0) {
    attention_backward(dout, x, forward, layout, grads);
    return;
  }
  const DroppedWeights own(x, layout, mask);
  const at::Tensor dy = own.queries.with_padding_at(0, own.queries(dout).contiguous(), 2);
  grads.v.copy_(own.keys.packed(own.dropped.transpose(2, 3).matmul(dy)));
  const at::Tensor dweights = widened(dropout(dy.matmul(own.v.transpose(2, 3)), own.mask));
  const at::Tensor dscores =
      at::_softmax_backward_data(dweights, own.weights, 3, own.weights.scalar_type()).to(own.v.scalar_type());
  grads.q.copy_(own.queries.packed(dscores.matmul(own.k).mul_(score_scale(own.q))));
  grads.k.copy_(own.keys.packed(dscores.transpose(2, 3).matmul(own.q).mul_(score_scale(own.q))));
}

}  // namespace diptych::ops
