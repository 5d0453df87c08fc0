#pragma once

#include "models/batch_norm.h"
#include "models/convolution.h"

namespace diptych {

// A convolution and the BatchNorm after it, as timm initialises them.
struct NormedConvolution {
  NormedConvolution(const Scope& conv_scope, const Scope& norm_scope, const Convolution::Shape& shape,
                    double initial_gain = 1);

  at::Tensor forward(const at::Tensor& x, const BatchNorm::Ending& ending, BatchNorm::Saved& saved) const {
    return norm.forward(conv.forward(x), ending, saved);
  }

  Convolution conv;
  BatchNorm norm;
};

// timm's BasicBlock or Bottleneck, with its backward pass written out.
class ResNetBlock {
 public:
  struct Saved {
    at::Tensor x;
    std::array<BatchNorm::Saved, 3> branch;
    BatchNorm::Saved downsample;

    // Keeps only what `forward` needs to make the rest again: the input and the statistics.
    void drop_activations();
  };

  // `width` is that of the 3x3 convolutions.
  ResNetBlock(const Scope& scope, int64_t inputs, int64_t width, int64_t stride, bool bottleneck);

  int64_t outputs() const { return outputs_; }
  void sync_statistics(const Group& group);

  // `path_scales` is [images], or undefined.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& path_scales, Saved& saved) const;

  // It overwrites `grad`, and uses `saved` up.
  at::Tensor backward(const at::Tensor& grad, Saved& saved) const;

 private:
  int64_t outputs_;
  std::vector<NormedConvolution> branch_;
  std::optional<NormedConvolution> downsample_;
};

}  // namespace diptych
