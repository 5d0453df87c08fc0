#pragma once

#include <cstdint>

#include "kernels/rows.h"

// The optimizers' arithmetic, on the terms of kernels.h.
namespace diptych::kernels {

struct AdamWUpdate {
  int64_t count;
  float grad_scale;
  float shrink;  // 1 - lr * weight_decay
  float one_minus_beta1, beta2, one_minus_beta2, eps;
  float step_size;           // lr / (1 - beta1^step)
  float inverse_correction;  // 1 / sqrt(1 - beta2^step)
  const float* grad;
  float *weight, *exp_avg, *exp_avg_sq;
  Bf16* rounded;  // Unless null, gets the new weights too.
};
void adamw(const AdamWUpdate& args);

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
  Bf16* rounded;    // Unless null, gets the new weights too.
};
void sgd(const SgdUpdate& args);

}  // namespace diptych::kernels
