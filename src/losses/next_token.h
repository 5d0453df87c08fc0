#pragma once

#include <span>

#include "nn/parameter.h"

namespace diptych {

// The cross-entropy of each of `labels` under the logits `hidden * projection`, which is [width, vocabulary]. The
// logits are made for a few rows at a time.
struct NextTokenLoss {
  at::Tensor losses;  // [labels]
  at::Tensor dhidden;
};

// If `weight` is defined, it also gives the gradients of that scalar times the sum, and adds to that of `projection`.
NextTokenLoss next_token_loss(const at::Tensor& hidden, Parameter& projection, std::span<const int32_t> labels,
                              const at::Tensor& weight = {});

}  // namespace diptych
