#pragma once

#include "base/names.h"

namespace diptych {

enum class Decay : uint8_t { kCosine, kConstant, kConstantCooldown, kCosineFromZero };
inline constexpr Names<Decay, 4> kDecayNames{{{"cosine", Decay::kCosine},
                                              {"const", Decay::kConstant},
                                              {"const-cooldown", Decay::kConstantCooldown},
                                              {"cosine-from-zero", Decay::kCosineFromZero}}};

// open_clip's learning-rate schedules: a linear warm-up, then a decay. kCosineFromZero is that of Transformers, whose
// warm-up starts at 0 and not one step above it.
struct Schedule {
  Decay decay = Decay::kCosine;
  double peak = 0;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;
  int64_t cooldown_steps = 0;
  double cooldown_end = 0;
  double cooldown_power = 1;

  // `step` counts from 0.
  double at(int64_t step) const;
};

}  // namespace diptych
