#pragma once

#include "image/convolve.h"

namespace diptych {

enum class Filter : uint8_t { kNearest, kBilinear, kBicubic };

// One axis of a resize: `in` pixels become `out`, of which `count` are wanted, starting at `first`. The picture may
// start and end a fraction of a pixel inside those `in`.
struct Axis {
  int in;
  int out;
  int first;
  int count;
  double margin_before = 0;
  double margin_after = 0;

  double scale() const { return (in - margin_before - margin_after) / out; }
};

// Pillow's weights.
Taps make_taps(const Axis& axis, Filter filter);

// Crops `image` to `source`, resizes that to `size`, and returns the part `window` of the result. The pixels are those
// of Pillow's `crop`, `resize` and `crop`, but only the window is computed.
Image resize(const Image& image, const Rect& source, Size size, const Rect& window, Filter filter);

}  // namespace diptych
