#pragma once

#include <span>

#include "image/image.h"

// Colour changes on RGB images, with the arithmetic of torchvision on Pillow. A factor of 1 changes nothing.
namespace diptych {

void adjust_brightness(Image& rgb, float factor);
void adjust_contrast(Image& rgb, float factor);
void adjust_saturation(Image& rgb, float factor);
void adjust_sharpness(Image& rgb, float factor);

// `turns` is in [-0.5, 0.5].
void adjust_hue(Image& rgb, float turns);

// The rest treat each channel by itself, with the results of Pillow's ImageOps.

// Stretches each channel to the whole range.
void auto_contrast(Image& rgb);

// Flattens each channel's histogram.
void equalize(Image& rgb);

// Keeps the highest `bits` of each byte.
void posterize(Image& rgb, int bits);

// Inverts the bytes from `threshold` up.
void solarize(Image& rgb, int threshold);

// Adds `amount`, at most 128, to the bytes below 128.
void lighten_dark_half(Image& rgb, int amount);

// The arithmetic of Pillow's ImageEnhance, on runs of bytes.

// Moves each of `values` away from its `base`, or towards it for a factor below 1.
void blend(std::span<const uint8_t> base, float factor, uint8_t* values);

// For each RGB byte from `centre` on, its mean over 3 x 3 pixels, in which the middle one counts five times.
void smooth(const uint8_t* centre, size_t row_bytes, std::span<uint8_t> out);

}  // namespace diptych
