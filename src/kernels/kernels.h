#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "base/multiples.h"
#include "kernels/gelu_form.h"

// The fp32 arithmetic of the fused operators, in Highway, on the best instruction set that the processor has. Each
// call runs on the calling thread; ops/cpu divides the work. Matrices are [rows, width] and contiguous unless noted.
namespace diptych::kernels {

struct LayerNormForward {
  int64_t rows, width;
  float eps;
  const float *x, *branch;  // `branch` may be null.
  const float *gamma, *beta;
  float *sum, *y;      // x + branch, not written without a branch; its normalised form.
  float *mean, *rstd;  // [rows]
};
void add_layer_norm(const LayerNormForward& args);

struct LayerNormBackward {
  int64_t rows, width;
  const float *dy, *dsum;  // `dsum`, the gradient that goes round the norm, may be null.
  const float *sum, *mean, *rstd, *gamma;
  float* dx;
  float *dgamma, *dbeta;  // [width], added to.
};
void add_layer_norm_backward(const LayerNormBackward& args);

struct BiasGeluForward {
  int64_t rows, width;
  Gelu form;
  const float *x, *bias;
  float* y;
};
void bias_gelu(const BiasGeluForward& args);

struct BiasGeluBackward {
  int64_t rows, width;
  Gelu form;
  const float *dy, *x, *bias;
  float* dx;
  float* dbias;  // [width], added to.
};
void bias_gelu_backward(const BiasGeluBackward& args);

// One row of patches of one image.
struct PatchRow {
  int64_t image_width, patch;
  std::array<float, 3> scale, shift;                  // Applied to the values of each channel.
  std::variant<const uint8_t*, const float*> pixels;  // [patch, image_width, 3]
  float* patches;                                     // [image_width / patch, 3, patch, patch]
};
void to_patches(const PatchRow& args);

// Rows that lie `stride` values apart.
template <class T>
struct Rows {
  T* data;
  int64_t stride;
  T* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row, int64_t column = 0) const { return {data ? (*this)[row] + column : nullptr, stride}; }
};

// One head of one sequence. When causal, the last query sees every key and each earlier one a key fewer.
struct AttentionHead {
  int64_t queries, keys, head_width;
  bool causal;
  Rows<const float> q, k, v;
};
void attention(const AttentionHead& head, Rows<float> out, Rows<float> lse);

struct AttentionGradients {
  Rows<const float> dout, out, lse;
  Rows<float> dq, dk, dv;
};
void attention_backward(const AttentionHead& head, const AttentionGradients& args);

}  // namespace diptych::kernels
