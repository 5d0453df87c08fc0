#pragma once

#include <cstddef>
#include <vector>

#include "image/image.h"

// The two passes of a separable resize, in Pillow's fixed-point arithmetic.
namespace diptych {

// For each output pixel along one axis: the input pixels that it reads, and their weights.
struct Taps {
  static constexpr int kFractionBits = 22;  // 32 bits, less 8 for the pixel and 2 for sign and overshoot.

  struct Span {
    int first;
    int count;
  };

  size_t stride;  // Output pixel i has its weights at weights[i * stride].
  std::vector<Span> spans;
  std::vector<int32_t> weights;

  int begin() const { return spans.front().first; }
  int end() const { return spans.back().first + spans.back().count; }
  void start_at_zero() {
    const int origin = begin();
    for (Span& span : spans) span.first -= origin;
  }
};

// Both read only `part` of `image`, and the taps count from its corner.
Image convolve_rows(const Image& image, const Rect& part, const Taps& taps);
Image convolve_columns(const Image& image, const Rect& part, const Taps& taps);

}  // namespace diptych
