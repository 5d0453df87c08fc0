#pragma once

#include "data/source.h"
#include "image/decode.h"
#include "io/file.h"

// The pages of `data score` and `data duplicates`. The pictures are read again.
namespace diptych::report {

struct Shown {
  const Source* source;
  int64_t row;  // Its place in the stored order.
  std::string note;
};

struct ShownGroup {
  std::string title, remark;
  std::vector<Shown> pictures;
};

// A histogram of the scores, which are sorted.
std::string score_histogram(std::span<const float> scores);

// `introduction` is HTML.
void write_groups_page(const fs::path& path, std::string_view title, const std::string& introduction,
                       const std::vector<ShownGroup>& groups, PixelMode mode);

}  // namespace diptych::report
