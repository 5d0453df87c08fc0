#pragma once

#include "kernels/kernels.h"

// The optimizers' arithmetic, beside `adamw`.
namespace diptych::kernels {

// Adds `weight_decay` times the weight to the gradient, and goes on as `adamw`. Neither this nor the next shrinks.
void adam(const AdamWUpdate& args, float weight_decay);

// Leaves the weights alone, and writes what `adamw` would take from them, plus `weight_decay` times them.
// `direction` may be the gradient.
void lamb_direction(const AdamWUpdate& args, float weight_decay, float* direction);

struct SgdUpdate {
  int64_t count;
  float grad_scale, lr, momentum, weight_decay;
  const float* grad;
  float* weight;
  float* velocity;  // May be null.
};
void sgd(const SgdUpdate& args);

}  // namespace diptych::kernels
