#include "ops/attention.h"

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

bool have_float_rows(std::initializer_list<at::Tensor> tensors) {
  return std::ranges::all_of(tensors,
                             [](const at::Tensor& x) { return x.scalar_type() == at::kFloat && x.stride(1) == 1; });
}

// One head of one sequence, and its part of any tensor that has a row for each query or each key.
struct Head {
  int64_t index, count;
  int64_t first_query, queries;
  int64_t first_key, keys;

  template <class T = const float>
  kernels::Rows<T> query_rows(const at::Tensor& x) const {
    return {row(x, first_query) + index * (x.size(1) / count), x.stride(0)};
  }
  template <class T = const float>
  kernels::Rows<T> key_rows(const at::Tensor& x) const {
    return {row(x, first_key) + index * (x.size(1) / count), x.stride(0)};
  }
  kernels::AttentionHead inputs(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, bool causal) const {
    return {queries, keys, q.size(1) / count, causal, query_rows(q), key_rows(k), key_rows(v)};
  }
};

// Threads get a head of every sequence before another head, so that long and short sequences are shared out evenly.
template <class Work>
void for_each_head(at::IntArrayRef queries, at::IntArrayRef keys, int64_t heads, const Work& work) {
  const int64_t sequences = std::ssize(keys) - 1;
  at::parallel_for(0, heads * sequences, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t i = task % sequences;
      work(Head{task / sequences, heads, queries[i], queries[i + 1] - queries[i], keys[i], keys[i + 1] - keys[i]});
    }
  });
}

std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                           at::IntArrayRef query_offsets, at::IntArrayRef key_offsets, int64_t heads,
                                           bool causal) {
  if (!have_float_rows({q, k, v})) return plain::attention(q, k, v, query_offsets, key_offsets, heads, causal);
  const at::Tensor out = q.new_empty(q.sizes());
  const at::Tensor lse = q.new_empty({q.size(0), heads});
  for_each_head(query_offsets, key_offsets, heads, [&](const Head& head) {
    kernels::attention(head.inputs(q, k, v, causal), head.query_rows<float>(out), head.query_rows<float>(lse));
  });
  return {out, lse};
}

void backward(const at::Tensor& dout, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
              const at::Tensor& out, const at::Tensor& lse, at::IntArrayRef query_offsets, at::IntArrayRef key_offsets,
              int64_t heads, bool causal, const at::Tensor& dq, const at::Tensor& dk, const at::Tensor& dv) {
  if (!have_float_rows({dout, q, k, v, out, lse, dq, dk, dv})) {
    plain::attention_backward(dout, q, k, v, out, lse, query_offsets, key_offsets, heads, causal, dq, dk, dv);
    return;
  }
  for_each_head(query_offsets, key_offsets, heads, [&](const Head& head) {
    kernels::attention_backward(head.inputs(q, k, v, causal), {.dout = head.query_rows(dout),
                                                               .out = head.query_rows(out),
                                                               .lse = head.query_rows(lse),
                                                               .dq = head.query_rows<float>(dq),
                                                               .dk = head.key_rows<float>(dk),
                                                               .dv = head.key_rows<float>(dv)});
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("attention", TORCH_FN(forward));
  library.impl("attention_backward", TORCH_FN(backward));
}

}  // namespace diptych::ops::cpu
