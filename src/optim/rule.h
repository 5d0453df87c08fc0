#pragma once

#include <algorithm>
#include <cmath>

#include "base/names.h"

namespace diptych {

enum class Method : uint8_t { kAdamW, kAdam, kSgd, kLamb, kTimmLamb, kMuon };
inline constexpr Names<Method, 6> kMethodNames{{{"adamw", Method::kAdamW},
                                                {"adam", Method::kAdam},
                                                {"sgd", Method::kSgd},
                                                {"lamb", Method::kLamb},
                                                {"timm/lamb", Method::kTimmLamb},
                                                {"timm/muon", Method::kMuon}}};

// timm's LAMB first clips the gradient to this norm.
constexpr double kTimmLambMaxNorm = 1;

constexpr bool is_lamb(Method method) { return method == Method::kLamb || method == Method::kTimmLamb; }

// timm's optimizers have their own rule for what decays, and their own saved states.
constexpr bool is_timms(Method method) { return method == Method::kTimmLamb || method == Method::kMuon; }

// How gradients become a step.
struct UpdateRule {
  Method method = Method::kAdamW;
  double lr = 5e-4;  // The peak; each step is given its own rate.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.2;  // Adam and SGD add it to the gradient; AdamW and LAMB add it to the step.
  double momentum = 0.9;      // SGD's and Muon's.
  bool moments_on_host = false;
};

// timm's exponential moving average of the weights.
struct AverageRule {
  double decay = 0.9998;
  bool warms_up = false;

  // For the update after that many others.
  double decay_at(int64_t step) const {
    if (step == 0) return 0;
    return warms_up ? std::min(decay, 1 - std::pow(1 + static_cast<double>(step), -2.0 / 3)) : decay;
  }
};

}  // namespace diptych
