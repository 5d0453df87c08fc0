#pragma once

#include "data/source.h"

namespace diptych {

// Takes that share of the images out of `source`, up to 1,000, and returns them. All samples of an image go together,
// and so do its copies; classes give alike, and each keeps an image. The choice depends only on the images' bytes.
// Warns and returns null if the data is too small to spare any, or cannot all be read at the start.
std::unique_ptr<Source> hold_out(std::unique_ptr<Source>& source, double fraction);

}  // namespace diptych
