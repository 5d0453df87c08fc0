#pragma once

#include "data/shards/tar.h"
#include "data/source.h"

namespace diptych {

// What a sample needs beside its image.
enum class Annotation : uint8_t { kNone, kCaption, kLabel };

// A run of bytes in a tar archive.
struct TarExtent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

// The samples of one WebDataset shard: runs of members that share a name up to its first dot. Samples that lack a
// needed part are left out; a shard with nothing else is an error.
class ShardParser {
 public:
  ShardParser(const std::string& address, std::unique_ptr<ByteStream> stream, Annotation annotation);
  ShardParser(const std::string& address, std::unique_ptr<TarReader> tar, Annotation annotation);

  std::optional<Sample> next();

  // Of the last sample: all its members, with their headers.
  TarExtent extent() const { return extent_; }
  bool reads_plain_file() const { return tar_->reads_plain_file(); }

  // Says which samples were left out; empty if there were none.
  std::string left_out() const;

 private:
  struct Member {
    std::string key;
    std::string field;
  };
  std::optional<Member> next_member();
  std::optional<Sample> read_sample();
  std::string needs() const;

  std::string address_;  // As it may be shown.
  Annotation annotation_;
  std::unique_ptr<TarReader> tar_;
  std::optional<Member> member_;  // The next one; its bytes are still to be read.
  TarExtent extent_;
  int64_t complete_ = 0;
  int64_t incomplete_ = 0;
  std::string first_incomplete_;
};

}  // namespace diptych
