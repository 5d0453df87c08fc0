#pragma once

#include "formats/value.h"

namespace diptych {

// PyTorch's GradScaler: keeps fp16 gradients from underflowing by scaling the loss as far as it can without overflow.
class GradScaler {
 public:
  double scale() const { return scale_; }

  // After each step, whether it was taken or skipped for an overflow.
  void update(bool overflowed) {
    good_steps_ = overflowed ? 0 : good_steps_ + 1;
    if (overflowed) scale_ *= kBackoff;
    if (good_steps_ >= kGrowthInterval) {
      scale_ *= kGrowth;
      good_steps_ = 0;
    }
  }

  Value state() const {
    return Value::Dict{{"scale", scale_},
                       {"growth_factor", kGrowth},
                       {"backoff_factor", kBackoff},
                       {"growth_interval", kGrowthInterval},
                       {"_growth_tracker", good_steps_}};
  }

  void restore(const Value& state) {
    scale_ = state.at("scale").number();
    good_steps_ = state.at("_growth_tracker").as<int64_t>();
  }

 private:
  static constexpr double kGrowth = 2;
  static constexpr double kBackoff = 0.5;
  static constexpr int64_t kGrowthInterval = 2000;

  double scale_ = 65536;
  int64_t good_steps_ = 0;
};

}  // namespace diptych
