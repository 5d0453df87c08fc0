#pragma once

#include <cstdint>

// 3x3 convolutions with a stride of 1 or 2 and one zero of padding, by Winograd's minimal filtering. Tiles of the
// images and the weights are each expanded into planes, in which the convolution is one matrix product for each plane.
// That takes 1/4 of the multiplications at a stride of 1, and 25/36 at a stride of 2.
namespace diptych::kernels {

constexpr int64_t kWinogradTileSide = 4;  // In pixels of the input.

// Whether these kernels take that many inputs or outputs.
bool suits_winograd(int64_t channels);

// [images, height, width, channels]
struct Images {
  float* data;
  int64_t height, width, channels;

  Images from(int64_t image) const { return {data + image * height * width * channels, height, width, channels}; }
};

// Any two of a convolution's tensors give the third, or its gradient.
enum class Unknown : uint8_t {
  kY,       // Overwritten.
  kX,       // Added to, from the gradient in `y`.
  kWeight,  // Likewise.
};

struct Winograd {
  Unknown unknown;
  int64_t images, stride;
  Images x, y;
  float* weight;       // [y.channels, x.channels, 3, 3]
  int64_t first, end;  // The channels to compute, in whole panels (see matmul.h): of x for kX, and otherwise of y.
};
void winograd(const Winograd& args);

}  // namespace diptych::kernels
