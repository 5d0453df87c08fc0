#pragma once

#include "kernels/rows.h"
#include "kernels/tiles.h"

namespace diptych::kernels {

// One head of one sequence. When causal, the last query sees every key and each earlier one a key fewer.
template <class T>
struct AttentionHead {
  int64_t queries, keys, head_width;
  bool causal;
  Rows<const T> q, k, v;

  int64_t keys_seen_by(int64_t query) const { return causal ? keys - (queries - 1 - query) : keys; }
};

template <class T>
struct AttentionGradients {
  Rows<const T> dout, out;
  Rows<const float> lse;
  Rows<T> dq, dk, dv;
};

void attention(const AttentionHead<float>& head, Rows<float> out, Rows<float> lse);
void attention_backward(const AttentionHead<float>& head, const AttentionGradients<float>& args);

// The products run on `tiles`. Scores and sums are fp32; probabilities are rounded on their way into a product.
void attention(const AttentionHead<Bf16>& head, Rows<Bf16> out, Rows<float> lse, const TileKernels& tiles);
void attention_backward(const AttentionHead<Bf16>& head, const AttentionGradients<Bf16>& args,
                        const TileKernels& tiles);

}  // namespace diptych::kernels
