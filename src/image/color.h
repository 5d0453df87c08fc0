#pragma once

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

}  // namespace diptych
