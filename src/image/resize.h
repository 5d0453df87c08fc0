#pragma once

#include "image/image.h"

namespace diptych {

enum class Filter : uint8_t { kNearest, kBilinear, kBicubic };

// Crops `image` to `source`, resizes that to `size`, and returns the part `window` of the result. The pixels are those
// of Pillow's `crop`, `resize` and `crop`, but only the window is computed.
Image resize(const Image& image, const Rect& source, Size size, const Rect& window, Filter filter);

}  // namespace diptych
