#pragma once

#include "image/image.h"

// Changes to RGB images that treat each channel by itself, with the results of Pillow's ImageOps.
namespace diptych {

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
