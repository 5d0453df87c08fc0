#pragma once

#include <span>

#include "nn/activation.h"
#include "nn/drop_rates.h"
#include "ops/dropout.h"

namespace diptych {

Activation drop(const Activation& x, const ops::Mask& mask);

// What one forward pass drops. Each sample's part is a function of its key.
class Dropout {
 public:
  enum class Site : uint8_t { kAttentionBranch, kMlpBranch, kAttention, kActivation, kEnd };

  Dropout() = default;  // Drops nothing.
  Dropout(const DropRates& rates, std::span<const int64_t> keys, int64_t blocks, c10::Device device);

  ops::Mask mask(Site site, int64_t block = 0) const;

  // [blocks, samples], for one of the two branches: 0 where it is dropped. Undefined if none ever is.
  at::Tensor path_scales(Site branch) const;

  // Drop-path on a branch's result, [samples * tokens, width].
  at::Tensor drop_path(const at::Tensor& x, Site branch, int64_t block) const;

  // Dropout outside the blocks.
  at::Tensor operator()(const at::Tensor& x) const { return drop(x, mask(Site::kEnd)).value; }

 private:
  DropRates rates_;
  at::Tensor keys_;
  at::Tensor path_scales_;  // [2, blocks, samples]
};

}  // namespace diptych
