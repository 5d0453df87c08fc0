#pragma once

#include "data/source.h"
#include "data/tar.h"

namespace diptych {

// What a sample needs beside its image.
enum class Annotation : uint8_t { kNone, kCaption, kLabel };

// The samples of one WebDataset shard: runs of members that share a name up to its first dot. Samples that lack a
// needed part are left out and counted in a warning; a shard with nothing else is an error.
class ShardReader : public SampleStream {
 public:
  ShardReader(std::string address, Annotation annotation, const std::stop_token& stop);

  std::optional<Sample> next() override;

 private:
  struct Member {
    std::string key;
    std::string field;
  };
  std::optional<Member> next_member();
  std::optional<Sample> read_sample();
  void report_incomplete() const;

  std::string address_;
  Annotation annotation_;
  TarReader tar_;
  std::optional<Member> member_;  // The next one; its bytes are still to be read.
  int64_t complete_ = 0;
  int64_t incomplete_ = 0;
  std::string first_incomplete_;
};

}  // namespace diptych
