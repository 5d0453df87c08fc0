#pragma once

#include <vector>

#include "data/source.h"
#include "image/image.h"
#include "text/tokenizer.h"

namespace diptych {

struct Batch {
  int64_t size() const { return std::ssize(names); }

  Size image_size;
  std::vector<uint8_t> pixels;  // [size, height, width, 3]
  PackedTokens tokens;
  std::vector<int64_t> labels;
  std::vector<uint64_t> image_ids;  // Equal for equal image files.
  std::vector<std::string> names;
  std::vector<std::string> faults;  // One for each sample that stands in for a bad one.
  Position end;                     // Where the next batch starts.
};

}  // namespace diptych
