#include "ops/attention.h"

#include "device/matrix_units.h"
#include "kernels/attention.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

using kernels::Bf16;

bool have_rows_of(at::ScalarType type, std::initializer_list<at::Tensor> tensors) {
  return is_stored_type(type) &&
         std::ranges::all_of(tensors, [&](const at::Tensor& x) { return x.scalar_type() == type && x.stride(1) == 1; });
}

// One head of one sequence, and its part of any tensor that has a row for each query or each key.
struct Head {
  int64_t index, count;
  int64_t first_query, queries;
  int64_t first_key, keys;

  template <class T>
  kernels::Rows<T> query_rows(const at::Tensor& x) const {
    return rows_from<T>(x, first_query, index * (x.size(1) / count));
  }
  template <class T>
  kernels::Rows<T> key_rows(const at::Tensor& x) const {
    return rows_from<T>(x, first_key, index * (x.size(1) / count));
  }
  template <class T>
  kernels::AttentionHead<T> inputs(const Qkv& x, bool causal) const {
    return {queries,
            keys,
            x.q.size(1) / count,
            causal,
            query_rows<const T>(x.q),
            key_rows<const T>(x.k),
            key_rows<const T>(x.v)};
  }
  template <class T>
  kernels::AttentionGradients<T> gradients(const at::Tensor& dout, const Attended& forward, const Qkv& grads) const {
    return {.dout = query_rows<const T>(dout),
            .out = query_rows<const T>(forward.out),
            .lse = query_rows<const float>(forward.lse),
            .dq = query_rows<T>(grads.q),
            .dk = key_rows<T>(grads.k),
            .dv = key_rows<T>(grads.v)};
  }
};

// A sequence's heads follow each other, since they lie side by side in memory.
template <class Work>
void for_each_head(at::IntArrayRef queries, at::IntArrayRef keys, int64_t heads, const Work& work) {
  for_each_task(heads * (std::ssize(keys) - 1), [&](int64_t task) {
    const int64_t i = task / heads;
    work(Head{task % heads, heads, queries[i], queries[i + 1] - queries[i], keys[i], keys[i + 1] - keys[i]});
  });
}

std::tuple<at::Tensor, at::Tensor> fused_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                                   at::IntArrayRef query_offsets, at::IntArrayRef key_offsets,
                                                   int64_t heads, bool causal) {
  if (!have_rows_of(q.scalar_type(), {q, k, v}))
    return plain::attention(q, k, v, query_offsets, key_offsets, heads, causal);
  const Qkv x{q, k, v};
  const at::Tensor out = q.new_empty(q.sizes());
  const at::Tensor lse = q.new_empty({q.size(0), heads}, at::kFloat);
  for_each_head(query_offsets, key_offsets, heads, [&](const Head& head) {
    if (is_bf16(q)) {
      kernels::attention(head.inputs<Bf16>(x, causal), head.query_rows<Bf16>(out), head.query_rows<float>(lse),
                         tile_kernels());
    } else {
      kernels::attention(head.inputs<float>(x, causal), head.query_rows<float>(out), head.query_rows<float>(lse));
    }
  });
  return {out, lse};
}

void fused_attention_backward(const at::Tensor& dout, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                              const at::Tensor& out, const at::Tensor& lse, at::IntArrayRef query_offsets,
                              at::IntArrayRef key_offsets, int64_t heads, bool causal, const at::Tensor& dq,
                              const at::Tensor& dk, const at::Tensor& dv) {
  if (!have_rows_of(q.scalar_type(), {dout, q, k, v, out, dq, dk, dv}) || !have_rows_of(at::kFloat, {lse})) {
    plain::attention_backward(dout, q, k, v, out, lse, query_offsets, key_offsets, heads, causal, dq, dk, dv);
    return;
  }
  const Qkv x{q, k, v}, grads{dq, dk, dv};
  const Attended attended{out, lse};
  for_each_head(query_offsets, key_offsets, heads, [&](const Head& head) {
    if (is_bf16(q)) {
      kernels::attention_backward(head.inputs<Bf16>(x, causal), head.gradients<Bf16>(dout, attended, grads),
                                  tile_kernels());
    } else {
      kernels::attention_backward(head.inputs<float>(x, causal), head.gradients<float>(dout, attended, grads));
    }
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("attention", TORCH_FN(fused_attention));
  library.impl("attention_backward", TORCH_FN(fused_attention_backward));
}

}  // namespace diptych::ops::cpu
