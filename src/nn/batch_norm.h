#pragma once

#include "dist/group.h"
#include "nn/module.h"
#include "ops/batch_norm.h"

namespace diptych {

// What BatchNorm normalises by.
enum class Statistics : uint8_t {
  kRunning,
  kBatch,       // Which the running ones then move towards.
  kBatchAgain,  // For a batch that they have seen.
};

// y = norm(x) * image_scales + shortcut, and then perhaps ReLU. Either tensor may be undefined.
struct AfterNorm {
  at::Tensor image_scales, shortcut;
  bool relu = true;
};

// PyTorch's BatchNorm2d on [images, height, width, channels], with the steps that follow it in a residual network.
class BatchNorm : public Layer<at::Tensor(const at::Tensor& x, Statistics statistics, const AfterNorm& after)> {
 public:
  BatchNorm(const Scope& scope, int64_t channels, double initial_gain = 1);

  // Takes a batch's statistics over these ranks, whose batches must be of one size.
  void sync_statistics(const Group& group) { group_ = group; }

  // With the running statistics it is x * scale + shift. These are [channels], and take no gradient.
  struct Affine {
    at::Tensor scale, shift;
  };
  Affine as_affine() const;

 private:
  at::Tensor forward(const at::Tensor& x, Statistics statistics, const AfterNorm& after) const override;
  int64_t values_per_channel(const at::Tensor& x) const { return x.numel() / x.size(3) * group_.size(); }
  ops::Moments moments(const at::Tensor& x, Statistics statistics) const;

  Parameter& gamma_;
  Parameter& beta_;
  const at::Tensor& running_mean_;
  const at::Tensor& running_variance_;
  const at::Tensor& batches_;
  Group group_;
};

// The same for each BatchNorm of a model.
void sync_statistics(Module& model, const Group& group);

}  // namespace diptych
