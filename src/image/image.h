#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace diptych {

// The most pixels that an image may have. It is Pillow's limit, so whatever open_clip reads is read.
constexpr int64_t kMaxImagePixels = 178'956'970;

// A JPEG may have more, as phones' photos do. It is then decoded at a fraction of its size.
constexpr int64_t kMaxJpegPixels = int64_t{1} << 28;
constexpr int kShrinkOfHugeJpeg = 4;

struct Size {
  int width = 0;
  int height = 0;
  bool operator==(const Size&) const = default;
};

struct Rect {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
  Size size() const { return {width, height}; }
};

// The pixels that `part` touches once its image is shrunk by a whole `factor`.
Rect shrunk(const Rect& part, int factor);

enum class ColorModel : uint8_t { kGray, kGrayAlpha, kRgb, kRgba, kCmyk };

// Fails if the size is empty or above the limit.
void check_image_size(int64_t width, int64_t height, int64_t most_pixels = kMaxImagePixels);

// Eight bits a channel, interleaved, top row first.
struct Image {
  // Starts as zeros. The size is checked before anything is allocated.
  Image(int64_t width, int64_t height, ColorModel model);

  Size size() const { return {width, height}; }
  Size size_in_file() const { return unshrunk.value_or(size()); }
  Rect bounds() const { return {0, 0, width, height}; }
  int channels() const;
  bool has_alpha() const { return model == ColorModel::kGrayAlpha || model == ColorModel::kRgba; }
  size_t row_bytes() const { return static_cast<size_t>(width) * channels(); }
  uint8_t* at(int x, int y) { return pixels.data() + y * row_bytes() + static_cast<size_t>(x) * channels(); }
  const uint8_t* at(int x, int y) const {
    return pixels.data() + y * row_bytes() + static_cast<size_t>(x) * channels();
  }

  int width;
  int height;
  ColorModel model;
  bool indexed = false;          // The colours came from a palette. Pillow resizes such images without blending.
  std::optional<Size> unshrunk;  // Of a JPEG that was too large to decode in full.
  std::vector<uint8_t> pixels;
};

// Pillow's `convert("RGB")`, which drops alpha.
Image to_rgb(Image image);

// Blends transparent pixels with a white background.
Image over_white(Image image);

// Turns and mirrors `image` as its EXIF orientation, 1 to 8, asks.
Image upright(Image image, int orientation);

// The size of `upright`'s result, and the part of the image as it is `stored` that becomes the `part` of that result.
Size upright_size(Size stored, int orientation);
Rect part_as_stored(const Rect& part, Size stored, int orientation);

// Scale the colours by alpha and back, with Pillow's rounding.
void premultiply_alpha(Image& image);
void unpremultiply_alpha(Image& image);

}  // namespace diptych
