#pragma once

#include <array>
#include <string_view>

#include "image/resize.h"

// What AutoAugment and RandAugment choose from, with timm's names, ranges and pixels.
namespace diptych {

// The magnitude at which an operation has the end of its usual range.
constexpr double kFullMagnitude = 10;

// One use of an operation. Each takes what it needs.
struct Edit {
  std::string_view operation;
  double magnitude = 0;
  bool negated = false;
  Filter filter = Filter::kBicubic;
  std::array<uint8_t, 3> fill{};
};

void apply_edit(Image& rgb, const Edit& edit);

// (a, b, c, d, e, f): the result at (x, y) is the source at (a x + b y + c, d x + e y + f).
using Affine = std::array<double, 6>;

// Anticlockwise about the centre, as in Pillow's `rotate`.
Affine rotation(Size size, double degrees);

// Pillow's `transform`, bilinear or bicubic. What comes from outside the image has the colour `fill`.
Image warp(const Image& rgb, const Affine& map, Filter filter, const std::array<uint8_t, 3>& fill);

}  // namespace diptych
