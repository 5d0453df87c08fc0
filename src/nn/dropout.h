#pragma once

#include <span>

#include "nn/activation.h"
#include "nn/drop_rates.h"
#include "ops/dropout.h"

namespace diptych {

// For each of `count` samples from number `first` on, in one step. `tower` tells those of one pair apart.
std::vector<int64_t> dropout_keys(int64_t seed, int64_t step, int64_t first, int64_t count, int64_t tower = 0);

Activation drop(const Activation& x, const ops::Mask& mask);

// What one forward pass drops. Each sample's part is a function of its key.
class Dropout {
 public:
  enum class Site : uint8_t { kAttentionBranch, kMlpBranch, kAttention, kActivation, kEnd };

  Dropout() = default;  // Drops nothing.
  Dropout(const DropRates& rates, std::span<const int64_t> keys, int64_t blocks, c10::Device device);

  // The same for samples that differ in length, and are the rows [offsets[i], offsets[i + 1]); and then for some of
  // those rows.
  Dropout by_row(std::span<const int64_t> offsets) const;
  Dropout of_rows(const at::Tensor& rows) const;

  ops::Mask mask(Site site, int64_t block = 0) const;

  // [blocks, samples], for one of the two branches: 0 where it is dropped. Undefined if none ever is.
  at::Tensor path_scales(Site branch) const;

  // Drop-path on a branch's result, [samples * tokens, width].
  at::Tensor drop_path(const at::Tensor& x, Site branch, int64_t block) const;

  // Dropout outside the blocks.
  at::Tensor operator()(const at::Tensor& x) const { return drop(x, mask(Site::kEnd)).value; }

 private:
  DropRates rates_;
  std::vector<int64_t> host_keys_;
  bool is_by_row_ = false;
  at::Tensor keys_;
  at::Tensor path_scales_;  // [2, blocks, samples]
};

}  // namespace diptych
