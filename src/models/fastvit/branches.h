#pragma once

#include <mutex>

#include "nn/batch_norm.h"
#include "nn/convolution.h"

// Sums of convolutions with a BatchNorm each, on [images, height, width, channels] in fp32. With the running statistics
// such a sum is one convolution, which runs in its place wherever no gradient is needed.
namespace diptych {

struct FoldedFilter {
  at::Tensor weight, bias;  // [outputs, inputs or 1, side, side] and [outputs]
};

struct FilterKind {
  Convolution::Shape shape;
  bool is_depthwise = true;
  bool has_gelu = false;  // After the sum.
};

class Foldable : public Layer<at::Tensor(const at::Tensor& x, Statistics statistics)> {
 public:
  Foldable(const Scope& scope, const FilterKind& kind) : Layer(scope), kind_(kind) {}

  virtual at::Tensor sum(const at::Tensor& x, Statistics statistics) const = 0;
  virtual FoldedFilter fold() const = 0;
  void forget_derived() override { kept_.reset(); }

 protected:
  const FilterKind& kind() const { return kind_; }

  // The filter that multiplies each channel by its `scale`.
  at::Tensor scaling_filter(const at::Tensor& scale) const;

 private:
  struct Ready {
    FoldedFilter filter;
    ops::PackedMatrix matrix;  // If it is a dense one with a side of 1.
  };

  at::Tensor forward(const at::Tensor& x, Statistics statistics) const override;
  std::shared_ptr<const Ready> ready() const;
  at::Tensor run(const Ready& ready, const at::Tensor& x) const;

  FilterKind kind_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Ready> kept_;  // For as long as neither the weights nor the statistics change.
};

// The branches of timm's MobileOneBlock or of its ReparamLargeKernelConv.
class ParallelConvolutions : public Foldable {
 public:
  struct Branch {
    const char* name;
    int64_t side;
    std::optional<Init> init;  // PyTorch's own, if none.
  };
  ParallelConvolutions(const Scope& scope, const FilterKind& kind, const std::vector<Branch>& branches,
                       bool has_identity = false);

  at::Tensor sum(const at::Tensor& x, Statistics statistics) const override;
  FoldedFilter fold() const override;

 private:
  struct Normed {
    std::unique_ptr<Depthwise> depthwise;  // Either this or the next is null.
    std::unique_ptr<Convolution> dense;
    std::unique_ptr<BatchNorm> norm;
  };

  std::unique_ptr<BatchNorm> identity_;
  std::vector<Normed> branches_;
};

// MobileOne's: a convolution, one with a side of 1 beside it, and where the shapes allow it the input itself.
ParallelConvolutions mobile_one(const Scope& scope, const FilterKind& kind, bool has_pointwise_branch = true);

// timm's LayerScale2d, which stores its factors as [width, 1, 1].
class ChannelScale : public Module {
 public:
  ChannelScale(const Scope& scope, int64_t width)
      : Module(scope), gamma_(declare("gamma", {width, 1, 1}, Init::constant(1e-5))) {}

  at::Tensor factors() const;  // [width]

 private:
  Parameter& gamma_;
};

// x + gamma * (mobile_one(x) - norm(x))
class RepMixer : public Foldable {
 public:
  RepMixer(const Scope& scope, int64_t width);

  at::Tensor sum(const at::Tensor& x, Statistics statistics) const override;
  FoldedFilter fold() const override;

 private:
  BatchNorm norm_;
  ParallelConvolutions mixer_;
  ChannelScale scale_;
};

}  // namespace diptych
