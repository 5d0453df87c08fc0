#include "image/image.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace diptych {
namespace {

// a * b / 255, rounded.
uint8_t scale(int a, int b) {
  const int product = a * b + 128;
  return static_cast<uint8_t>((product + (product >> 8)) >> 8);
}

// Replaces each colour value with `change(value, alpha)`.
template <class Change>
void change_colors(Image& image, const Change& change) {
  const int colors = image.channels() - 1;
  for (size_t i = 0; i < image.pixels.size(); i += colors + 1) {
    for (int c = 0; c < colors; ++c) image.pixels[i + c] = change(image.pixels[i + c], image.pixels[i + colors]);
  }
}

// The mirrors are of the image as it is stored.
struct Turn {
  bool transpose;
  bool mirror_x;
  bool mirror_y;
};

Turn turn_of(int orientation) {
  return {.transpose = orientation >= 5 && orientation <= 8,
          .mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8,
          .mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7};
}

}  // namespace

Rect shrunk(const Rect& part, int factor) {
  const int left = part.left / factor, top = part.top / factor;
  return {left, top, (part.left + part.width - 1) / factor + 1 - left, (part.top + part.height - 1) / factor + 1 - top};
}

void check_image_size(int64_t width, int64_t height, int64_t most_pixels) {
  if (width <= 0 || height <= 0) fail("the image is empty (", width, "x", height, " pixels)");
  if (width > most_pixels / height) {
    throw TooLarge(concat("the image has ", width, "x", height, " pixels, more than the limit of ", most_pixels));
  }
}

Image::Image(int64_t width, int64_t height, ColorModel model)
    : width(static_cast<int>(width)), height(static_cast<int>(height)), model(model) {
  check_image_size(width, height);
  pixels.resize(row_bytes() * height);
}

int Image::channels() const {
  constexpr std::array kChannels{1, 2, 3, 4, 4};
  return kChannels[static_cast<size_t>(model)];
}

Image to_rgb(Image image) {
  if (image.model == ColorModel::kRgb) {
    image.indexed = false;
    return image;
  }
  Image rgb(image.width, image.height, ColorModel::kRgb);
  const int channels = image.channels();
  const bool cmyk = image.model == ColorModel::kCmyk;
  const uint8_t* in = image.pixels.data();
  for (size_t i = 0; i < rgb.pixels.size(); i += 3, in += channels) {
    for (int c = 0; c < 3; ++c) {
      rgb.pixels[i + c] = cmyk ? 255 - in[3] - scale(in[c], 255 - in[3]) : in[channels < 3 ? 0 : c];
    }
  }
  return rgb;
}

Image over_white(Image image) {
  if (!image.has_alpha()) return image;
  change_colors(image, [](int value, int alpha) { return scale(value, alpha) + 255 - alpha; });
  return to_rgb(std::move(image));
}

Image upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const auto [transpose, mirror_x, mirror_y] = turn_of(orientation);
  Image out(transpose ? image.height : image.width, transpose ? image.width : image.height, image.model);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const uint8_t* pixel = image.at(mirror_x ? image.width - 1 - x : x, mirror_y ? image.height - 1 - y : y);
      std::copy_n(pixel, image.channels(), transpose ? out.at(y, x) : out.at(x, y));
    }
  }
  return out;
}

Size upright_size(Size stored, int orientation) {
  return turn_of(orientation).transpose ? Size{stored.height, stored.width} : stored;
}

Rect part_as_stored(const Rect& part, Size stored, int orientation) {
  const Turn turn = turn_of(orientation);
  Rect found = turn.transpose ? Rect{part.top, part.left, part.height, part.width} : part;
  if (turn.mirror_x) found.left = stored.width - found.left - found.width;
  if (turn.mirror_y) found.top = stored.height - found.top - found.height;
  return found;
}

void premultiply_alpha(Image& image) { change_colors(image, scale); }

void unpremultiply_alpha(Image& image) {
  change_colors(image, [](int value, int alpha) { return alpha == 0 ? value : std::min(255, 255 * value / alpha); });
}

}  // namespace diptych
