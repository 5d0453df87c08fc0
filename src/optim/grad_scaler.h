#pragma once

#include <ATen/ops/full.h>

#include "formats/value.h"

namespace diptych {

// PyTorch's GradScaler: keeps fp16 gradients from underflowing by scaling the loss as far as it can without overflow.
// Its state is on the device, and only `state` waits for that.
class GradScaler {
 public:
  explicit GradScaler(c10::Device device)
      : scale_(at::full({}, kFirstScale, at::TensorOptions(device).dtype(at::kFloat))),
        good_steps_(scale_.new_zeros({})) {}

  const at::Tensor& scale() const { return scale_; }

  // After each step. One that is neither, because its loss was not finite, says nothing about the scale.
  void update(const at::Tensor& was_taken, const at::Tensor& overflowed) {
    good_steps_ = good_steps_.add(was_taken).masked_fill_(overflowed, 0);
    const at::Tensor grows = good_steps_.ge(kGrowthInterval);
    good_steps_.masked_fill_(grows, 0);
    scale_ = scale_.mul(scale_.new_ones({}).masked_fill_(grows, kGrowth).masked_fill_(overflowed, kBackoff));
  }

  Value state() const {
    return Value::Dict{{"scale", scale_.item<double>()},
                       {"growth_factor", kGrowth},
                       {"backoff_factor", kBackoff},
                       {"growth_interval", kGrowthInterval},
                       {"_growth_tracker", good_steps_.item<int64_t>()}};
  }

  void restore(const Value& state) {
    scale_.fill_(state.at("scale").number());
    good_steps_.fill_(state.at("_growth_tracker").as<int64_t>());
  }

 private:
  static constexpr double kFirstScale = 65536;
  static constexpr double kGrowth = 2;
  static constexpr double kBackoff = 0.5;
  static constexpr int64_t kGrowthInterval = 2000;

  at::Tensor scale_;
  at::Tensor good_steps_;
};

}  // namespace diptych
