#pragma once

#include <deque>
#include <shared_mutex>
#include <unordered_map>

#include "api/cached_embeddings.h"

namespace diptych::serve {

// Exact search among embeddings. A scan reads a copy of each row in 8 bits, whose rounding error bounds its score. Only
// the few rows that could then be among the best are read whole. One thread may add while others search.
class Index {
 public:
  struct Entry {
    std::string name;
    int64_t digest;
    std::optional<FileRange> file;
    std::span<const float> row;
  };

  struct Hit {
    const Entry* entry;
    float score;
  };

  explicit Index(int64_t width) : width_(width) {}

  // A row that is not new must outlive the index. A second copy of an image under the same name is left out.
  void add(EmbeddedImage image);

  int64_t size() const;
  const Entry* find(int64_t digest) const;  // May be null.

  // Best first, and then by name. `query` has unit length.
  std::vector<Hit> search(std::span<const float> query, int64_t top) const;

 private:
  struct Block {
    std::vector<int8_t> levels;
    std::vector<float> steps, errors;  // Of each row: the value of one level, and the most that its score can be off.
  };

  void scan(int64_t block, std::span<const float> query, int64_t top, std::vector<Hit>& best) const;

  int64_t width_;
  mutable std::shared_mutex mutex_;
  std::deque<Entry> entries_;
  std::deque<std::vector<float>> new_rows_;
  std::vector<Block> blocks_;
  std::unordered_multimap<int64_t, const Entry*> by_digest_;
};

}  // namespace diptych::serve
