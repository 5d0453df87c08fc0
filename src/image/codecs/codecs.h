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

// A part of a JPEG, in its own pixels, and by how much it is to be shrunk as it is decoded: 1, 2, 4 or 8.
struct JpegRequest {
  Rect part;
  int shrink = 1;
};
using ChooseJpegRequest = std::function<JpegRequest(Size size, std::string_view exif)>;

// The part and maybe some pixels around it, in RGB, within a few levels of libjpeg's. Not every JPEG can be shrunk.
struct JpegCutout {
  Image rgb;
  int shrink;
  int left;  // Of `rgb`, in the shrunk picture.
  int top;
};

// Both fail on the same files.
JpegCutout decode_jpeg_cutout(std::string_view bytes, const ChooseJpegRequest& choose);
Decoded decode_jpeg(std::string_view bytes, const ChooseJpegPart& choose);

Decoded decode_png(std::string_view bytes, PixelMode mode);
Decoded decode_webp(std::string_view bytes);
Decoded decode_gif(std::string_view bytes);
Decoded decode_bmp(std::string_view bytes);
Decoded decode_tiff(std::string_view bytes, PixelMode mode);  // Upright in any mode, as in Pillow.
Decoded decode_heic(std::string_view bytes);                  // Likewise, as with pillow-heif.
Decoded decode_avif(std::string_view bytes, PixelMode mode);

// The orientation tag of the first directory. Damaged metadata does not make the picture unreadable.
int exif_orientation(std::string_view exif);

using Rgba = std::array<uint8_t, 4>;

// Looks each value of the one-channel `indices` up in `palette`. A value past its end is black.
Image apply_palette(Image indices, std::span<const Rgba> palette);

}  // namespace diptych
