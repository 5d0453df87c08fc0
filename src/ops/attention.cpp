#include "ops/attention.h"

#include <ATen/ops/arange.h>

#include "device/transfer.h"
#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

const Operator<plain::attention> attention_op("attention");
const Operator<plain::attention_backward> attention_backward_op("attention_backward");

void check_layout(const Qkv& x, const AttentionLayout& layout) {
  const auto& [queries, keys, heads, causal, hidden_keys] = layout;
  TORCH_CHECK(is_tracing || !hidden_keys.defined(), "attention hides keys only in a trace");
  TORCH_CHECK(x.q.dim() == 2 && x.k.dim() == 2 && x.k.sizes() == x.v.sizes() && x.q.size(1) == x.k.size(1) &&
                  x.q.size(1) % heads == 0,
              "attention expects [rows, ", heads, " * head_width], and got ", x.q.sizes(), x.k.sizes(), x.v.sizes());
  TORCH_CHECK(queries.size() == keys.size() && queries.size() > 1 && queries[0] == 0 && keys[0] == 0 &&
                  queries.back() == x.q.size(0) && keys.back() == x.k.size(0),
              "attention expects offsets that cover ", x.q.size(0), " queries and ", x.k.size(0), " keys");
  for (size_t i = 1; i < keys.size(); ++i) {
    const int64_t count = queries[i] - queries[i - 1];
    TORCH_CHECK(count > 0 && keys[i] - keys[i - 1] >= (causal ? count : 1), "attention: a query of sequence ", i - 1,
                " would see no key");
  }
}

// Between packed rows and [sequences, heads, longest, head_width].
class Padding {
 public:
  Padding(at::IntArrayRef offsets, int64_t heads, c10::Device device) : heads_(heads) {
    std::vector<int64_t> lengths;
    for (size_t i = 1; i < offsets.size(); ++i) lengths.push_back(offsets[i] - offsets[i - 1]);
    longest_ = std::ranges::max(lengths);
    std::vector<int64_t> slots;
    for (int64_t i = 0; i < std::ssize(lengths); ++i) {
      for (int64_t j = 0; j < lengths[i]; ++j) slots.push_back(i * longest_ + j);
    }
    slots_ = to_device(slots, device);
    lengths_ = to_device(lengths, device);
  }

  at::Tensor pad(const at::Tensor& rows) const {
    const at::Tensor wide = widened(rows);
    const at::Tensor padded = wide.new_zeros({lengths_.size(0) * longest_, rows.size(1)}).index_copy_(0, slots_, wide);
    return padded.view({lengths_.size(0), longest_, heads_, -1}).transpose(1, 2);
  }

  at::Tensor unpad(const at::Tensor& padded) const {
    return padded.transpose(1, 2).reshape({lengths_.size(0) * longest_, -1}).index_select(0, slots_);
  }

  // How far each slot is from its sequence's last row, [sequences, 1, longest, 1]. Negative in the padding.
  at::Tensor rows_to_end() const {
    return lengths_.view({-1, 1, 1, 1}).sub(at::arange(1, longest_ + 1, lengths_.options()).view({-1, 1}));
  }

 private:
  int64_t heads_;
  int64_t longest_;
  at::Tensor slots_;
  at::Tensor lengths_;
};

at::Tensor masked_scores(const at::Tensor& q, const at::Tensor& k, const Padding& queries, const Padding& keys,
                         bool causal) {
  const at::Tensor key_rows = keys.rows_to_end().transpose(2, 3);
  const at::Tensor hidden = causal ? key_rows.lt(queries.rows_to_end().clamp_min(0)) : key_rows.lt(0);
  return q.matmul(k.transpose(2, 3)).mul_(score_scale(q)).masked_fill_(hidden, -INFINITY);
}

// One sequence needs no padding, and other runtimes know this form.
at::Tensor traced_attention(const Qkv& x, const AttentionLayout& layout) {
  TORCH_CHECK(layout.query_offsets.size() == 2, "a trace has one sequence");
  const auto by_head = [&](const at::Tensor& rows) { return rows.unflatten(1, {layout.heads, -1}).transpose(0, 1); };
  const at::Tensor q = by_head(x.q);
  const int64_t queries = x.q.size(0), keys = x.k.size(0);
  at::Tensor scores = q.bmm(by_head(x.k).transpose(1, 2)).mul(score_scale(q.unsqueeze(0)));
  if (layout.causal) scores = scores.add(q.new_full({queries, keys}, -INFINITY).triu(keys - queries + 1));
  if (layout.hidden_keys.defined()) scores = scores.masked_fill(layout.hidden_keys, -INFINITY);
  return scores.softmax(2).bmm(by_head(x.v)).transpose(0, 1).flatten(1);
}

}  // namespace

Attended attention(const Qkv& x, const AttentionLayout& layout) {
  check_layout(x, layout);
  if (is_tracing) return {traced_attention(x, layout)};
  auto [out, lse] = attention_op(x.q, x.k, x.v, layout.query_offsets, layout.key_offsets, layout.heads, layout.causal);
  return {out, lse};
}

void attention_backward(const at::Tensor& dout, const Qkv& x, const Attended& forward, const AttentionLayout& layout,
                        const Qkv& grads) {
  check_layout(x, layout);
  check_layout(grads, layout);
  TORCH_CHECK(dout.sizes() == x.q.sizes() && grads.q.sizes() == x.q.sizes(), "attention_backward expects gradients of ",
              x.q.sizes(), ", and got ", dout.sizes(), grads.q.sizes());
  attention_backward_op(dout, x.q, x.k, x.v, forward.out, forward.lse, layout.query_offsets, layout.key_offsets,
                        layout.heads, layout.causal, grads.q, grads.k, grads.v);
}

std::tuple<at::Tensor, at::Tensor> plain::attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                                    at::IntArrayRef query_offsets, at::IntArrayRef key_offsets,
                                                    int64_t heads, bool causal) {
  const Padding queries(query_offsets, heads, q.device());
  const Padding keys(key_offsets, heads, q.device());
  const at::Tensor scores = masked_scores(queries.pad(q), keys.pad(k), queries, keys, causal);
  const at::Tensor lse = scores.logsumexp(3, /*keepdim=*/true);
  return {queries.unpad(scores.sub(lse).exp_().matmul(keys.pad(v))).to(q.scalar_type()), queries.unpad(lse)};
}

void plain::attention_backward(const at::Tensor& dout, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                               const at::Tensor& /*out*/, const at::Tensor& lse, at::IntArrayRef query_offsets,
                               at::IntArrayRef key_offsets, int64_t heads, bool causal, const at::Tensor& dq,
                               const at::Tensor& dk, const at::Tensor& dv) {
  const Padding queries(query_offsets, heads, q.device());
  const Padding keys(key_offsets, heads, q.device());
  const at::Tensor padded_q = queries.pad(q);
  const at::Tensor padded_k = keys.pad(k);
  const at::Tensor padded_dout = queries.pad(dout);
  const at::Tensor p = masked_scores(padded_q, padded_k, queries, keys, causal).sub_(queries.pad(lse)).exp_();
  const at::Tensor dp = padded_dout.matmul(keys.pad(v).transpose(2, 3));
  const at::Tensor dscores = dp.sub(dp.mul(p).sum(3, /*keepdim=*/true)).mul_(p).mul_(score_scale(padded_q));
  dq.copy_(queries.unpad(dscores.matmul(padded_k)));
  dk.copy_(keys.unpad(dscores.transpose(2, 3).matmul(padded_q)));
  dv.copy_(keys.unpad(p.transpose(2, 3).matmul(padded_dout)));
}

}  // namespace diptych::ops
