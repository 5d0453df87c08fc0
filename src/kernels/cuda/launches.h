#pragma once

#include <cstdint>

#include "kernels/gelu_form.h"

// The fused operators on NVIDIA GPUs. Each call queues one kernel on `stream`, a cudaStream_t. They compute in fp32,
// use no atomics, and divide their work by the shapes alone, so every run gives the same bits.
//
// A thread moves kPack values at a time, in 16-byte loads and stores. So every array must be contiguous and start at a
// multiple of kAlignment bytes, and every width and count must be a multiple of kPack.
namespace diptych::kernels::cuda {

constexpr int kPack = 8;
constexpr int kAlignment = 16;

enum class Type : uint8_t { kFloat32, kBFloat16, kFloat16 };

// A block has a thread for each pack of a row.
constexpr int64_t kWidestNorm = int64_t{1024} * kPack;

// The backward kernels sum over rows in this many parts, which the caller adds up. At least eight rows go into each,
// to keep the parts small beside the data, and 1024 blocks give each of an H100's 132 multiprocessors about eight.
constexpr int64_t parts_for(int64_t rows) { return rows > int64_t{8} * 1024 ? 1024 : (rows + 7) / 8; }

struct AddLayerNorm {
  int64_t rows, width;
  float eps;
  Type branch_type, y_type;
  const float* x;
  const void* branch;  // If null, `sum` is not written.
  const float *gamma, *beta;
  float* sum;
  void* y;
  float *mean, *rstd;
};
void add_layer_norm(const AddLayerNorm& args, void* stream);

struct AddLayerNormBackward {
  int64_t rows, width;
  Type dy_type;
  const void* dy;
  const float* dsum;  // May be null.
  const float *sum, *mean, *rstd, *gamma;
  float* dx;
  float* parts;  // [parts_for(rows), 2, width]: of dgamma and dbeta.
};
void add_layer_norm_backward(const AddLayerNormBackward& args, void* stream);

struct BiasGelu {
  int64_t rows, width;
  Gelu form;
  Type type;
  const void* x;
  const float* bias;
  void* out;       // y, or going backward dx.
  const void* dy;  // These two only going backward.
  float* parts;    // [parts_for(rows), width]: of dbias.
};
void bias_gelu(const BiasGelu& args, void* stream);
void bias_gelu_backward(const BiasGelu& args, void* stream);

struct SwiGlu {
  int64_t count;
  Type type;
  const void *gate, *x;
  void* out;       // y, or going backward dx.
  const void* dy;  // These two only going backward.
  void* dgate;
};
void swiglu(const SwiGlu& args, void* stream);
void swiglu_backward(const SwiGlu& args, void* stream);

// See ops/rope.h.
struct Rope {
  int64_t count, width;  // Of all rows, and of one.
  int64_t places, head_width;
  bool inverse;
  Type type;
  const float* angles;
  const void* x;
  void* y;
};
void rope(const Rope& args, void* stream);

// See kernels/dropout.h.
struct Dropout {
  int64_t count, width;  // Of all samples, and of one. The width may be any from kPack up.
  uint32_t salt, threshold;
  float scale;
  Type type;
  const int64_t* keys;
  const void* x;
  void* y;
};
void dropout(const Dropout& args, void* stream);

// A strip is one row of patches. It passes through a block's shared memory, of which any GPU gives this much.
constexpr int64_t kMostStripBytes = int64_t{48} * 1024;

// The bytes of a strip and of an image must be multiples of kAlignment, and a strip's values a multiple of kPack.
struct ToPatches {
  int64_t images;
  int height, width, patch;
  float scale[3], shift[3];
  Type type;
  const uint8_t* pixels;
  void* patches;
};
void to_patches(const ToPatches& args, void* stream);

struct AdamW {
  int64_t count;
  float lr, weight_decay, shrink, eps;  // shrink = 1 - lr * weight_decay
  float one_minus_beta1, beta2, one_minus_beta2;
  float log_beta1, log_beta2;
  const int64_t* step;      // Both are single values on the device.
  const float* grad_scale;  // Unless it is finite, nothing is written.
  float *grad, *weight, *exp_avg, *exp_avg_sq;
  Type rounded_type;
  void* rounded;  // A copy of the new weights. May be null.
};
void adamw(const AdamW& args, void* stream);
void adam(const AdamW& args, void* stream);            // Adds the decay to the gradient.
void lamb_direction(const AdamW& args, void* stream);  // Writes the step to `grad`, and leaves the weights alone.

struct Sgd {
  int64_t count;
  float lr, momentum, weight_decay;
  const float* grad_scale;  // A single value on the device. Unless it is finite, nothing is written.
  const float* grad;
  float *weight, *velocity;  // `velocity` may be null.
  Type rounded_type;
  void* rounded;  // A copy of the new weights. May be null.
};
void sgd(const Sgd& args, void* stream);

}  // namespace diptych::kernels::cuda
