#pragma once

#include <span>
#include <string_view>

#include "image/augment.h"

namespace diptych {

// `augment` of a JPEG as it is seen, into `out`, which is [height, width, 3]. It makes the same random choices and
// fails on the same files, but its pixels are only close to Pillow's: it decodes just the crop, at the smallest DCT
// scale that still covers the output, and resizes that with `quick_resize`.
void quick_augment(std::string_view jpeg, const PreprocessConfig& model, const AugmentConfig& config, Random& random,
                   std::span<uint8_t> out);

}  // namespace diptych
