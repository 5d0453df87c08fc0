#pragma once

#include <span>

#include "io/file.h"

namespace diptych {

// Writes a float32 matrix in NumPy's format, a few rows at a time. The file appears on `commit`.
class NpyWriter {
 public:
  NpyWriter(fs::path path, int64_t columns);

  void append(std::span<const float> rows);
  void commit();

 private:
  void write_header();

  AtomicFile output_;
  int64_t columns_;
  int64_t rows_ = 0;
};

}  // namespace diptych
