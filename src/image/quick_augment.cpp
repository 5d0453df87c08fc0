#include "image/quick_augment.h"

#include <algorithm>

#include "image/codecs/codecs.h"
#include "image/quick_resize.h"

namespace diptych {
namespace {

// libjpeg also scales by 3/8 and 5/8 to 7/8, but without SIMD, and so more slowly than by the next power of two.
int most_shrink(Size crop, Size output) {
  int shrink = 8;
  while (shrink > 1 && (crop.width / shrink < output.width || crop.height / shrink < output.height)) shrink /= 2;
  return shrink;
}

// From `length` of the file's pixels at `start` to `out`. Once shrunk, they may start and end inside a pixel.
Taps taps_of_crop(int start, int length, int shrink, int out, Filter filter) {
  const int before = start % shrink, after = (shrink - (start + length) % shrink) % shrink;
  return make_taps({.in = (before + length + after) / shrink,
                    .out = out,
                    .first = 0,
                    .count = out,
                    .margin_before = static_cast<double>(before) / shrink,
                    .margin_after = static_cast<double>(after) / shrink},
                   filter);
}

void resize_cutout(const JpegCutout& cutout, const Framing& framing, Size size, std::span<uint8_t> out) {
  const auto& [crop, filter, mirrored] = framing;
  Rect part = shrunk(crop, cutout.shrink);
  part.left -= cutout.left;
  part.top -= cutout.top;
  quick_resize(cutout.rgb, part, taps_of_crop(crop.left, crop.width, cutout.shrink, size.width, filter),
               taps_of_crop(crop.top, crop.height, cutout.shrink, size.height, filter), mirrored, out);
}

void frame_jpeg(std::string_view jpeg, const PreprocessConfig& model, const AugmentConfig& config, Random& random,
                std::span<uint8_t> out) {
  int orientation = 1;
  Framing framing;  // Of the picture as it is stored, like `size`.
  Size size;
  const JpegCutout cutout = decode_jpeg_cutout(jpeg, [&](Size stored, std::string_view exif) {
    orientation = exif_orientation(exif);
    framing = draw_framing(upright_size(stored, orientation), model, config, random);
    framing.crop = part_as_stored(framing.crop, stored, orientation);
    size = upright_size(model.size, orientation);
    return JpegRequest{.part = framing.crop, .shrink = most_shrink(framing.crop.size(), size)};
  });
  if (orientation == 1) {
    resize_cutout(cutout, framing, size, out);
    return;
  }
  // It is turned once it is small.
  Image small(size.width, size.height, ColorModel::kRgb);
  resize_cutout(cutout, {.crop = framing.crop, .filter = framing.filter}, size, small.pixels);
  small = upright(std::move(small), orientation);
  if (framing.mirrored) mirror(small);
  std::ranges::copy(small.pixels, out.begin());
}

}  // namespace

void quick_augment(std::string_view jpeg, const PreprocessConfig& model, const AugmentConfig& config, Random& random,
                   std::span<uint8_t> out) {
  if (!config.retouches()) {
    frame_jpeg(jpeg, model, config, random, out);
    return;
  }
  Image rgb(model.size.width, model.size.height, ColorModel::kRgb);
  frame_jpeg(jpeg, model, config, random, rgb.pixels);
  retouch(rgb, model, config, random);
  std::ranges::copy(rgb.pixels, out.begin());
}

}  // namespace diptych
