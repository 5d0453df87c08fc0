#pragma once

#include "ops/attention.h"
#include "ops/dropout.h"

// Attention with dropout on its weights, for sequences of one length and no causal mask. A fused kernel would draw its
// own mask, which depends on the batch. With a rate of 0 these are `attention` and `attention_backward`.
namespace diptych::ops {

Attended dropped_attention(const Qkv& x, const AttentionLayout& layout, const Mask& mask);

void dropped_attention_backward(const at::Tensor& dout, const Qkv& x, const Attended& forward,
                                const AttentionLayout& layout, const Mask& mask, const Qkv& grads);

}  // namespace diptych::ops
