#pragma once

#include "data/shards/tar_parser.h"

namespace diptych {

// Where the samples of a plain tar file lie, at about five bytes each. It holds neither names nor captions: whoever
// takes a sample parses its part of the file, so the tar's own checksums guard against an index that does not fit.
class ShardIndex {
 public:
  struct Entry {
    TarExtent extent;
    uint64_t held_bytes = 0;  // See `held_bytes`.
  };

  // Reads the headers and annotations of the whole shard, and calls `on_sample` for each sample. Fails if its
  // members are not sorted.
  ShardIndex(TarParser& parser, const std::function<void()>& on_sample);

  // From and to the bytes that docs/formats.md describes. Fails if they are damaged, or of another version.
  explicit ShardIndex(std::string bytes);
  const std::string& bytes() const { return bytes_; }

  int64_t samples() const { return samples_; }
  const std::string& left_out() const { return left_out_; }  // As `ShardParser::left_out`.

  // Each entry once, in the order of the file.
  std::optional<Entry> next();

 private:
  uint64_t read_varint();

  std::string bytes_;
  int64_t samples_ = 0;
  std::string left_out_;
  size_t cursor_ = 0;
  uint64_t end_of_last_ = 0;
};

inline constexpr uint32_t kShardIndexVersion = 1;

// The bytes of a sample that are in memory and not left on disk, without its name.
size_t held_bytes(const Sample& sample);

// Reads nothing of the file but `extent`. Fails unless a sample lies there.
Sample read_sample_at(const std::string& address, const TarExtent& extent, const ReadOptions& options);

}  // namespace diptych
