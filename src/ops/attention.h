#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <vector>

#include "ops/dropout.h"

namespace diptych::ops {

// How packed rows divide into sequences: sequence i has the queries [query_offsets[i], query_offsets[i + 1]), and
// likewise the keys. When causal, its last query sees all of its keys, and each earlier query one key fewer.
struct AttentionLayout {
  std::vector<int64_t> query_offsets;
  std::vector<int64_t> key_offsets;
  int64_t heads = 1;
  bool causal = false;
  at::Tensor hidden_keys;  // Only in a trace, which cannot leave rows out: true for the keys that no query sees.
};

// Each is [rows, heads * head_width], and may be a slice of the columns of a wider matrix.
struct Qkv {
  at::Tensor q, k, v;
};

struct Attended {
  at::Tensor out;  // [queries, heads * head_width]
  at::Tensor lse;  // The log of each softmax's denominator, in whatever form that device's backward pass takes.
};

// softmax(q k' / sqrt(head_width)) v, for each head of each sequence.
Attended attention(const Qkv& x, const AttentionLayout& layout);

// Overwrites `grads`, so that they can be slices of one matrix too.
void attention_backward(const at::Tensor& dout, const Qkv& x, const Attended& forward, const AttentionLayout& layout,
                        const Qkv& grads);

// For `q` as [sequences, heads, length, head_width].
inline double score_scale(const at::Tensor& q) { return 1 / std::sqrt(static_cast<double>(q.size(3))); }

// Attention with dropout on its weights, with no causal mask. A fused kernel would draw its own mask, which depends on
// the batch. With a rate of 0 these are `attention` and `attention_backward`.
Attended dropped_attention(const Qkv& x, const AttentionLayout& layout, const Mask& mask);

void dropped_attention_backward(const at::Tensor& dout, const Qkv& x, const Attended& forward,
                                const AttentionLayout& layout, const Mask& mask, const Qkv& grads);

namespace plain {

std::tuple<at::Tensor, at::Tensor> attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                             at::IntArrayRef query_offsets, at::IntArrayRef key_offsets, int64_t heads,
                                             bool causal);

void attention_backward(const at::Tensor& dout, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                        const at::Tensor& out, const at::Tensor& lse, at::IntArrayRef query_offsets,
                        at::IntArrayRef key_offsets, int64_t heads, bool causal, const at::Tensor& dq,
                        const at::Tensor& dk, const at::Tensor& dv);

}  // namespace plain
}  // namespace diptych::ops
