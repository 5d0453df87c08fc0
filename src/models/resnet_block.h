#pragma once

#include "models/batch_norm.h"
#include "models/convolution.h"
#include "models/resnet_config.h"

namespace diptych {

// A convolution and the BatchNorm after it, as timm initialises them, or for a modified ResNet as PyTorch does.
struct NormedConvolution {
  NormedConvolution(const Scope& conv_scope, const Scope& norm_scope, const Convolution::Shape& shape,
                    const ResNetConfig& config, double initial_gain = 1);

  at::Tensor forward(const at::Tensor& x, Statistics statistics, const BatchNorm::Ending& ending,
                     BatchNorm::Saved& saved) const {
    return norm.forward(conv.forward(x), statistics, ending, saved);
  }

  // See Convolution for `dx`.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, BatchNorm::Saved& saved,
                      const at::Tensor& dx = {}) const {
    return conv.backward(norm.backward(dy, saved), x, dx);
  }

  Convolution conv;
  BatchNorm norm;
};

// The mean of each square of `side` pixels, and its backward pass. With a side of 1 they do nothing.
at::Tensor average_pool(const at::Tensor& x, int64_t side);
at::Tensor average_pool_backward(const at::Tensor& dy, const at::Tensor& x, int64_t side);

// timm's BasicBlock or Bottleneck, or open_clip's Bottleneck, with its backward pass written out.
class ResNetBlock {
 public:
  struct Saved {
    at::Tensor x;
    std::array<BatchNorm::Saved, 3> branch;
    BatchNorm::Saved downsample;
    at::Tensor pooled_x, pooled_hidden;  // What the shortcut and the last convolution take.

    // Keeps only what `forward` needs to make the rest again: the input and the statistics.
    void drop_activations();
  };

  // `width` is that of the 3x3 convolutions.
  ResNetBlock(const Scope& scope, int64_t inputs, int64_t width, int64_t stride, const ResNetConfig& config);

  int64_t outputs() const { return outputs_; }
  void sync_statistics(const Group& group);

  // `path_scales` is [images], or undefined.
  at::Tensor forward(const at::Tensor& x, Statistics statistics, const at::Tensor& path_scales, Saved& saved) const;

  // It overwrites `grad`, and uses `saved` up.
  at::Tensor backward(const at::Tensor& grad, Saved& saved) const;

 private:
  int64_t outputs_;
  int64_t pooling_;
  std::vector<NormedConvolution> branch_;
  std::optional<NormedConvolution> downsample_;
};

}  // namespace diptych
