#pragma once

#include "dist/group.h"
#include "ops/batch_norm.h"
#include "params/store.h"

namespace diptych {

// What BatchNorm normalises by. Only the batch's have a backward pass.
enum class Statistics : uint8_t {
  kRunning,
  kBatch,       // Which the running ones then move towards.
  kBatchAgain,  // For a batch that they have seen.
};

// PyTorch's BatchNorm2d on [images, height, width, channels], with the steps that follow it in a residual network.
class BatchNorm {
 public:
  // y = norm(x) * image_scales + shortcut, and then perhaps ReLU. Either tensor may be undefined.
  struct Ending {
    at::Tensor image_scales, shortcut;
    bool relu = true;
  };

  struct Saved {
    ops::ChannelNorm norm;
    at::Tensor x, y;  // `y` only with ReLU.
  };

  BatchNorm(const Scope& scope, int64_t channels, double initial_gain = 1);

  bool is_locked() const { return gamma_->is_locked(); }

  // Takes a batch's statistics over these ranks, whose batches must be of one size.
  void sync_statistics(const Group& group) { group_ = group; }

  // If `saved` has the `norm` of an earlier call, this computes that call's result again and changes nothing.
  at::Tensor forward(const at::Tensor& x, Statistics statistics, const Ending& ending, Saved& saved) const;

  // It uses `saved` up, and turns `dy` into the shortcut's gradient in place.
  at::Tensor backward(const at::Tensor& dy, Saved& saved) const;

 private:
  int64_t values_per_channel(const at::Tensor& x) const { return x.numel() / x.size(3) * group_.size(); }
  ops::Moments moments(const at::Tensor& x, Statistics statistics) const;

  Parameter* gamma_;
  Parameter* beta_;
  const at::Tensor* running_mean_;
  const at::Tensor* running_variance_;
  const at::Tensor* batches_;
  Group group_;
};

}  // namespace diptych
