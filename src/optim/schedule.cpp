#include "optim/schedule.h"

#include <cmath>
#include <numbers>

namespace diptych {

double Schedule::at(int64_t step) const {
  // How far `step` is from `first` to the end.
  const auto progress = [&](int64_t first) {
    return static_cast<double>(step - first) / static_cast<double>(total_steps - first);
  };
  const bool from_zero = decay == Decay::kCosineFromZero;
  if (step < warmup_steps)
    return peak * static_cast<double>(step + (from_zero ? 0 : 1)) / static_cast<double>(warmup_steps);
  if (decay == Decay::kCosine || from_zero) return peak * (1 + std::cos(std::numbers::pi * progress(warmup_steps))) / 2;
  const int64_t cooldown_start = total_steps - cooldown_steps;
  if (decay == Decay::kConstant || step < cooldown_start) return peak;
  return cooldown_end + (peak - cooldown_end) * std::pow(1 - progress(cooldown_start), cooldown_power);
}

}  // namespace diptych
