#pragma once

#include <array>

#include "image/resize.h"

namespace diptych {

// (a, b, c, d, e, f): the result at (x, y) is the source at (a x + b y + c, d x + e y + f).
using Affine = std::array<double, 6>;

// Anticlockwise about the centre, as in Pillow's `rotate`.
Affine rotation(Size size, double degrees);

// Pillow's `transform`, bilinear or bicubic. What comes from outside the image has the colour `fill`.
Image warp(const Image& rgb, const Affine& map, Filter filter, const std::array<uint8_t, 3>& fill);

}  // namespace diptych
