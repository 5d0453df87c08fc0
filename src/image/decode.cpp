#include "image/decode.h"

#include <algorithm>

#include "base/bytes.h"
#include "image/codecs/codecs.h"
#include "image/formats.h"

namespace diptych {
namespace {

Rect everything(Size size) { return {0, 0, size.width, size.height}; }

// The part is one of the upright image, so a picture that has yet to be turned is decoded whole.
Decoded part_of_jpeg(std::string_view bytes, PixelMode mode, const ChoosePart& choose) {
  return decode_jpeg(bytes, [&](Size size, std::string_view exif) {
    return mode == PixelMode::kRaw || exif_orientation(exif) == 1 ? choose(size) : everything(size);
  });
}

Decoded decode_any(std::string_view bytes, PixelMode mode, const ChoosePart& choose) {
  switch (require_format(bytes)) {
    case ImageFormat::kJpeg:
      return part_of_jpeg(bytes, mode, choose);
    case ImageFormat::kPng:
      return decode_png(bytes, mode);
    case ImageFormat::kWebp:
      return decode_webp(bytes);
    case ImageFormat::kGif:
      return decode_gif(bytes);
    case ImageFormat::kBmp:
      return decode_bmp(bytes);
    case ImageFormat::kTiff:
      return decode_tiff(bytes, mode);
    case ImageFormat::kHeic:
      return decode_heic(bytes);
    case ImageFormat::kAvif:
      break;
  }
  return decode_avif(bytes, mode);
}

}  // namespace

int exif_orientation(std::string_view exif) try {
  constexpr uint16_t kOrientationTag = 0x0112;
  if (exif.starts_with("Exif")) exif = ByteReader(exif, 6).rest();
  if (exif.empty()) return 1;
  const auto number_at = [exif]<class T>(T /*type*/, uint64_t offset) {
    ByteReader reader(exif, offset);
    return exif.starts_with("II") ? reader.read<T>() : reader.read_big_endian<T>();
  };
  const uint64_t directory = number_at(uint32_t{}, 4);
  for (uint64_t i = 0; i < number_at(uint16_t{}, directory); ++i) {
    const uint64_t entry = directory + 2 + 12 * i;
    if (number_at(uint16_t{}, entry) == kOrientationTag) return number_at(uint16_t{}, entry + 8);
  }
  return 1;
} catch (const Error&) {
  return 1;
}

Image apply_palette(Image indices, std::span<const Rgba> palette) {
  bool gray_ramp = true;
  for (size_t i = 0; i < palette.size(); ++i) {
    const auto level = static_cast<uint8_t>(i);
    gray_ramp = gray_ramp && palette[i] == Rgba{level, level, level, 255};
  }
  if (gray_ramp) return indices;

  Image image(indices.width, indices.height, ColorModel::kRgba);
  image.indexed = true;
  uint8_t* out = image.pixels.data();
  for (const uint8_t index : indices.pixels) {
    out = std::ranges::copy(index < palette.size() ? palette[index] : Rgba{0, 0, 0, 255}, out).out;
  }
  return image;
}

Image decode_image(std::string_view bytes, PixelMode mode) { return decode_part(bytes, mode, everything); }

Image decode_part(std::string_view bytes, PixelMode mode, const ChoosePart& choose) {
  Decoded decoded = decode_any(bytes, mode, choose);
  if (mode == PixelMode::kRaw) return std::move(decoded.image);
  decoded.image.indexed = false;
  const int orientation = exif_orientation(decoded.exif);
  const std::optional<Size> unshrunk = decoded.image.unshrunk;
  Image image = upright(over_white(std::move(decoded.image)), orientation);
  if (unshrunk) image.unshrunk = upright_size(*unshrunk, orientation);
  return image;
}

Image decode_preview(std::string_view bytes, int side) {
  if (require_format(bytes) != ImageFormat::kJpeg) return to_rgb(decode_image(bytes, PixelMode::kAsSeen));
  int orientation = 1;
  JpegCutout cutout = decode_jpeg_cutout(bytes, [&](Size size, std::string_view exif) {
    orientation = exif_orientation(exif);
    int shrink = 8;
    while (shrink > 1 && std::max(size.width, size.height) / shrink < side) shrink /= 2;
    return JpegRequest{everything(size), shrink};
  });
  return upright(std::move(cutout.rgb), orientation);
}

}  // namespace diptych
