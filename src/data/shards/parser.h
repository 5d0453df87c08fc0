#pragma once

#include "data/shards/tar.h"
#include "data/source.h"

namespace diptych {

// What a sample needs beside its image.
enum class Annotation : uint8_t { kNone, kCaption, kLabel };

// The samples of one WebDataset shard: runs of members that share a name up to its first dot. Samples that lack a
// needed part are left out; a shard with nothing else is an error.
class ShardParser {
 public:
  ShardParser(const std::string& address, std::unique_ptr<ByteStream> stream, Annotation annotation);

  std::optional<Sample> next();

  // A warning about the samples that were left out; empty if there were none.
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
  TarReader tar_;
  std::optional<Member> member_;  // The next one; its bytes are still to be read.
  int64_t complete_ = 0;
  int64_t incomplete_ = 0;
  std::string first_incomplete_;
};

}  // namespace diptych
