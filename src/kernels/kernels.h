#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "base/multiples.h"
#include "kernels/gelu_form.h"
#include "kernels/rows.h"

// The fp32 arithmetic of the fused operators, in Highway, on the best instruction set that the processor has. Each
// call runs on the calling thread; ops/cpu divides the work. Matrices are [rows, width], and contiguous unless they
// are given as Rows.
namespace diptych::kernels {

struct LayerNormForward {
  int64_t rows, width;
  float eps;
  const float* x;
  InputRows branch;  // May be null.
  const float *gamma, *beta;
  float* sum;          // x + branch, not written without a branch.
  OutputRows y;        // Its normalised form.
  float *mean, *rstd;  // [rows]
};
void add_layer_norm(const LayerNormForward& args);

struct LayerNormBackward {
  int64_t rows, width;
  InputRows dy;
  const float* dsum;  // The gradient that goes round the norm. It may be null.
  const float *sum, *mean, *rstd, *gamma;
  float* dx;
  float *dgamma, *dbeta;  // [width], added to.
};
void add_layer_norm_backward(const LayerNormBackward& args);

struct BiasGeluForward {
  int64_t rows, width;
  Gelu form;
  InputRows x;
  const float* bias;
  OutputRows y;  // May be x.
};
void bias_gelu(const BiasGeluForward& args);

struct BiasGeluBackward {
  int64_t rows, width;
  Gelu form;
  InputRows dy, x;
  const float* bias;
  OutputRows dx;  // In the type of x.
  float* dbias;   // [width], added to.
  Rows<Bf16> y;   // Unless null, gets the forward pass's result again, which is then nearly free.
};
void bias_gelu_backward(const BiasGeluBackward& args);

// Each takes one row, and all its arrays have one type.
struct SwiGluForward {
  int64_t count;
  InputRows gate, x;
  OutputRows y;
};
void swiglu(const SwiGluForward& args);

struct SwiGluBackward {
  int64_t count;
  InputRows dy, gate, x;
  OutputRows dgate, dx;
};
void swiglu_backward(const SwiGluBackward& args);

struct RopeRow {
  int64_t width, head_width;
  bool inverse;
  const float* angles;  // [head_width]: the cosine and the sine for each pair.
  InputRows x;
  OutputRows y;
};
void rope(const RopeRow& args);

// y = x + start
struct RowAddition {
  int64_t rows, width;
  Rows<const float> x;
  InputRows start;  // Null for zero. It may be y, or one row with a stride of 0.
  OutputRows y;
};
void add_rows(const RowAddition& args);

struct ColumnSums {
  int64_t rows, width;
  InputRows x;
  Rows<Bf16> rounded;  // Unless null, gets x, and it is these values that are summed.
  float* sums;         // [width], added to.
};
void sum_columns(const ColumnSums& args);

// In fp32, so for at most some thousands of values.
float sum_of_squares(const float* values, int64_t count);

// One row of patches of one image.
struct PatchRow {
  int64_t image_width, patch;
  std::array<float, 3> scale, shift;                  // Applied to the values of each channel.
  std::variant<const uint8_t*, const float*> pixels;  // [patch, image_width, 3]
  OutputRows patches;                                 // [image_width / patch, 3 * patch * patch]
};
void to_patches(const PatchRow& args);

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
