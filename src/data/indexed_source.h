#pragma once

#include <functional>
#include <vector>

#include "data/source.h"
#include "image/image.h"

namespace diptych {

// A source whose samples can be had by number: a table, folders, generated data. A window is one permutation of it.
std::unique_ptr<Source> indexed_source(int64_t size, std::function<Sample(int64_t)> sample_at);
std::unique_ptr<Source> indexed_source(std::vector<Sample> samples, bool converts_before_resize = false);

// open_clip's synthetic data: a black image, captioned "Dummy caption".
std::unique_ptr<Source> synthetic_source(int64_t size);

// Up to 1,024 images of uniform noise, repeated. Each keeps one label.
std::unique_ptr<Source> generated_source(int64_t size, Size image_size, int64_t classes);

}  // namespace diptych
