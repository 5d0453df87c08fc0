#pragma once

#include <array>
#include <span>

#include "image/image.h"

namespace diptych {

// What is left of a picture however it is resized and compressed.
struct Likeness {
  static constexpr int kGreySide = 32, kColourSide = 8;

  static Likeness of(const Image& rgb);

  // The colours with a mean of 0 and unit length, or zeros for a blank picture. A copy's have a cosine near 1 to these.
  std::array<float, size_t{3} * kColourSide * kColourSide> direction() const;

  // They must agree everywhere, since two pages of one layout agree on average.
  bool is_copy_of(const Likeness& other) const;

  std::array<uint8_t, size_t{kGreySide} * kGreySide> grey;
  std::array<uint8_t, size_t{3} * kColourSide * kColourSide> colours;
};

}  // namespace diptych
