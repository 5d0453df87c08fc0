#include "image/operations.h"

#include <algorithm>

#include "base/names.h"
#include "image/color.h"

namespace diptych {
namespace {

using Operation = void (*)(Image& rgb, const Edit& edit);

double scaled(const Edit& edit, double full) { return edit.magnitude / kFullMagnitude * full; }
double either_way(const Edit& edit, double full) { return scaled(edit, edit.negated ? -full : full); }
int whole(const Edit& edit, int full) { return static_cast<int>(scaled(edit, full)); }

template <auto kChange>
void without_magnitude(Image& rgb, const Edit& /*edit*/) {
  kChange(rgb);
}

void invert(Image& rgb) { solarize(rgb, 0); }

// Half the full magnitude changes nothing.
template <auto kAdjust>
void enhance(Image& rgb, const Edit& edit) {
  kAdjust(rgb, static_cast<float>(scaled(edit, 1.8) + 0.1));
}

// No magnitude changes nothing.
template <auto kAdjust>
void enhance_increasing(Image& rgb, const Edit& edit) {
  kAdjust(rgb, static_cast<float>(std::max(0.1, 1 + either_way(edit, 0.9))));
}

template <auto kMap>
void move_pixels(Image& rgb, const Edit& edit) {
  rgb = warp(rgb, kMap(rgb.size(), edit), edit.filter, edit.fill);
}

Affine rotate(Size size, const Edit& edit) { return rotation(size, either_way(edit, 30)); }
Affine shear_x(Size /*size*/, const Edit& edit) { return {1, either_way(edit, 0.3), 0, 0, 1, 0}; }
Affine shear_y(Size /*size*/, const Edit& edit) { return {1, 0, 0, either_way(edit, 0.3), 1, 0}; }
Affine shift_x(Size size, const Edit& edit) { return {1, 0, either_way(edit, 0.45) * size.width, 0, 1, 0}; }
Affine shift_y(Size size, const Edit& edit) { return {1, 0, 0, 0, 1, either_way(edit, 0.45) * size.height}; }

constexpr Names<Operation, 22> kOperations{{
    {"AutoContrast", without_magnitude<auto_contrast>},
    {"Equalize", without_magnitude<equalize>},
    {"Invert", without_magnitude<invert>},
    {"Posterize", [](Image& rgb, const Edit& edit) { posterize(rgb, whole(edit, 4)); }},
    {"PosterizeIncreasing", [](Image& rgb, const Edit& edit) { posterize(rgb, 4 - whole(edit, 4)); }},
    {"PosterizeOriginal", [](Image& rgb, const Edit& edit) { posterize(rgb, 4 + whole(edit, 4)); }},
    {"Solarize", [](Image& rgb, const Edit& edit) { solarize(rgb, whole(edit, 256)); }},
    {"SolarizeIncreasing", [](Image& rgb, const Edit& edit) { solarize(rgb, 256 - whole(edit, 256)); }},
    {"SolarizeAdd", [](Image& rgb, const Edit& edit) { lighten_dark_half(rgb, std::min(whole(edit, 110), 128)); }},
    {"Color", enhance<adjust_saturation>},
    {"ColorIncreasing", enhance_increasing<adjust_saturation>},
    {"Contrast", enhance<adjust_contrast>},
    {"ContrastIncreasing", enhance_increasing<adjust_contrast>},
    {"Brightness", enhance<adjust_brightness>},
    {"BrightnessIncreasing", enhance_increasing<adjust_brightness>},
    {"Sharpness", enhance<adjust_sharpness>},
    {"SharpnessIncreasing", enhance_increasing<adjust_sharpness>},
    {"Rotate", move_pixels<rotate>},
    {"ShearX", move_pixels<shear_x>},
    {"ShearY", move_pixels<shear_y>},
    {"TranslateXRel", move_pixels<shift_x>},
    {"TranslateYRel", move_pixels<shift_y>},
}};

}  // namespace

void apply_edit(Image& rgb, const Edit& edit) { from_name(kOperations, edit.operation)(rgb, edit); }

}  // namespace diptych
