#pragma once

#include <string_view>

#include "image/image.h"

namespace diptych {

enum class PixelMode : uint8_t {
  kAsSeen,  // Upright, transparency over white, 16 bits scaled to 8.
  kRaw,     // As open_clip reads it: orientation and transparency ignored, 16-bit grey clipped.
};

// Decodes a JPEG, PNG, WebP, GIF or BMP file, recognised by its content. An animation gives its first frame.
Image decode_image(std::string_view bytes, PixelMode mode);

// Whether a file that starts with these kSignatureBytes has one of those formats.
constexpr size_t kSignatureBytes = 12;
bool has_image_signature(std::string_view start);

}  // namespace diptych
