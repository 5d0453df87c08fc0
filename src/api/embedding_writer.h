#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "formats/npy.h"

namespace diptych {

// Fails unless they are finite.
at::Tensor finite_on_host(const at::Tensor& embeddings);

// Writes rows to X.npy and a line for each to X.txt. Neither file changes before `commit`.
class EmbeddingWriter {
 public:
  // If X.txt is the `input` itself, it already has the lines and is left alone.
  EmbeddingWriter(const fs::path& path, int64_t columns, const fs::path& input = {});

  void append(const at::Tensor& rows, std::span<const std::string> names);
  void commit();

 private:
  fs::path path_;
  NpyWriter rows_;
  std::optional<AtomicFile> names_;
  int64_t count_ = 0;
};

}  // namespace diptych
