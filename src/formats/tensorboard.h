#pragma once

#include <string_view>

#include "io/file.h"

namespace diptych {

// Writes scalars to a new TensorBoard event file in `folder`, which must exist.
class TensorBoardWriter {
 public:
  explicit TensorBoardWriter(const fs::path& folder);

  void add_scalar(std::string_view tag, double value, int64_t step);

 private:
  void write_event(int64_t step, const std::string& content);

  File file_;
};

}  // namespace diptych
