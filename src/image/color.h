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

}  // namespace diptych
