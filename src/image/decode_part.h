#pragma once

#include <functional>

#include "image/decode.h"

namespace diptych {

// From the size of an image to the part of it that will be read.
using ChoosePart = std::function<Rect(Size)>;

// As `decode_image`, and fails on the same files, but the pixels outside the chosen part may have any value.
Image decode_part(std::string_view bytes, PixelMode mode, const ChoosePart& choose);

}  // namespace diptych
