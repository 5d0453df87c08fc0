#pragma once

#include "base/names.h"

namespace diptych {

enum class Method : uint8_t { kAdamW, kAdam, kSgd, kLamb, kTimmLamb };
inline constexpr Names<Method, 5> kMethodNames{{{"adamw", Method::kAdamW},
                                                {"adam", Method::kAdam},
                                                {"sgd", Method::kSgd},
                                                {"lamb", Method::kLamb},
                                                {"timm/lamb", Method::kTimmLamb}}};

// timm's LAMB first clips the gradient to this norm. It also has its own rule for what decays, and its own saved state.
constexpr double kTimmLambMaxNorm = 1;

constexpr bool is_lamb(Method method) { return method == Method::kLamb || method == Method::kTimmLamb; }

// How gradients become a step.
struct UpdateRule {
  Method method = Method::kAdamW;
  double lr = 5e-4;  // The peak; each step is given its own rate.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.2;  // Adam and SGD add it to the gradient; AdamW and LAMB add it to the step.
  double momentum = 0.9;      // SGD's.
  bool moments_on_host = false;
};

}  // namespace diptych
