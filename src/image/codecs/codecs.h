#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "image/decode.h"

// One decoder for each format, for decode.cpp to choose from.
namespace diptych {

struct Decoded {
  Image image;
  std::string exif;
};

// From a JPEG's size and EXIF data to the part that is wanted. Pixels outside it may be left out.
using ChooseJpegPart = std::function<Rect(Size size, std::string_view exif)>;

Decoded decode_jpeg(std::string_view bytes, const ChooseJpegPart& choose);
Decoded decode_png(std::string_view bytes, PixelMode mode);
Decoded decode_webp(std::string_view bytes);
Decoded decode_gif(std::string_view bytes);
Decoded decode_bmp(std::string_view bytes);
Decoded decode_tiff(std::string_view bytes);  // Upright in any mode, as in Pillow.
Decoded decode_avif(std::string_view bytes, PixelMode mode);

using Rgba = std::array<uint8_t, 4>;

// Looks each value of the one-channel `indices` up in `palette`. A value past its end is black.
Image apply_palette(Image indices, std::span<const Rgba> palette);

}  // namespace diptych
