#pragma once

#include <array>

#include "image/image.h"

// Changes to RGB images that treat each channel by itself, with the results of Pillow's ImageOps.
namespace diptych {

// The new value of each byte.
using ToneCurve = std::array<uint8_t, 256>;

// Applies one curve to each channel.
void apply_curves(Image& rgb, const std::array<ToneCurve, 3>& curves);

// Replaces each byte with `change(byte)`.
template <class Change>
void change_tones(Image& rgb, const Change& change) {
  ToneCurve curve{};
  for (int value = 0; value < 256; ++value) curve[value] = static_cast<uint8_t>(change(value));
  apply_curves(rgb, {curve, curve, curve});
}

// Stretches each channel to the whole range.
void auto_contrast(Image& rgb);

// Flattens each channel's histogram.
void equalize(Image& rgb);

// Keeps the highest `bits` of each byte.
void posterize(Image& rgb, int bits);

// Inverts the bytes from `threshold` up.
void solarize(Image& rgb, int threshold);

}  // namespace diptych
