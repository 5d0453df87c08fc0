#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "io/file.h"

namespace diptych {

// Embeddings by the digests of their images, in a file that grows at its end. docs/formats.md describes it. A record
// that is damaged counts as absent, and a file that cannot be written costs a warning.
class EmbeddingCache {
 public:
  static constexpr uint32_t kFormatVersion = 1;

  EmbeddingCache(fs::path path, int64_t columns);

  // Of what the file held at the start; empty if it had none. One thread may call this while another calls `add`.
  std::span<const float> find(int64_t digest) const;

  void add(std::span<const int64_t> digests, std::span<const float> rows);

  // Drops the other records, once they are the greater part.
  void keep_only(const std::unordered_set<int64_t>& digests);

 private:
  std::string header() const;
  size_t record_bytes() const { return sizeof(int64_t) + columns_ * sizeof(float) + sizeof(uint32_t); }
  bool read();
  void rewrite(const std::unordered_set<int64_t>* digests);
  template <class Work>
  void try_writing(const Work& work);

  fs::path path_;
  size_t columns_;
  MappedFile file_;
  std::unordered_map<int64_t, std::string_view> records_;
  bool can_write_ = true;
};

}  // namespace diptych
