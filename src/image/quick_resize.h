#pragma once

#include <span>

#include "image/convolve.h"

namespace diptych {

// Both passes of a resize of `part` of an RGB image, whose corner the taps count from. It has 16-bit arithmetic, and
// so twice the lanes of Pillow's, and no rounding to bytes between the passes. Every instruction set gives the same
// bytes, and nothing outside `out`, [down's outputs, across's outputs, 3], is written.
void quick_resize(const Image& rgb, const Rect& part, const Taps& across, const Taps& down, bool mirrored,
                  std::span<uint8_t> out);

}  // namespace diptych
