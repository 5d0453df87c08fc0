#pragma once

#include <functional>
#include <string_view>

#include "image/image.h"

namespace diptych {

enum class PixelMode : uint8_t {
  kAsSeen,  // Upright, transparency over white, 16 bits scaled to 8.
  kRaw,     // As open_clip reads it: orientation and transparency ignored, 16-bit grey clipped.
};

// Decodes a file of one of the formats in image/formats.h. An animation or a stack gives its first frame.
Image decode_image(std::string_view bytes, PixelMode mode);

// From the size of an image to the part of it that will be read.
using ChoosePart = std::function<Rect(Size)>;

// As `decode_image`, and fails on the same files, but the pixels outside the chosen part may have any value.
Image decode_part(std::string_view bytes, PixelMode mode, const ChoosePart& choose);

// In RGB, as a viewer shows it. A JPEG is shrunk as it is decoded, as long as its longer side stays above `side`.
Image decode_preview(std::string_view bytes, int side);

}  // namespace diptych
