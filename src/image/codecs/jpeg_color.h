#pragma once

#include <memory>

#include "image/image.h"

namespace diptych::jpeg {

// The samples of one component within `area`, whose width is a whole number of words. It is not cleared, and a vector
// may be loaded from any of its samples.
class Plane {
 public:
  static constexpr size_t kMostLanes = 32;

  explicit Plane(const Rect& area)
      : area_(area), words_(new uint32_t[words_in_row() * area.height + kMostLanes / sizeof(uint32_t)]) {}

  size_t words_in_row() const { return area_.width / sizeof(uint32_t); }

  // Both count from the corner of the picture.
  uint32_t* words_of_row(int y) const { return &words_[(y - area_.top) * words_in_row()]; }
  const uint8_t* at(int x, int y) const { return reinterpret_cast<const uint8_t*>(words_of_row(y)) + (x - area_.left); }

 private:
  Rect area_;
  std::unique_ptr<uint32_t[]> words_;
};

struct YCbCr {
  const Plane& luma;
  const Plane& blue;
  const Plane& red;
  Size subsampling;
  Size size;  // Of the whole picture.
};

// JFIF's conversion of `part`. Subsampled colour is interpolated linearly, so the planes need the samples beside it.
Image to_rgb(const YCbCr& planes, const Rect& part);

}  // namespace diptych::jpeg
