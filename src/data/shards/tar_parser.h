#pragma once

#include <deque>
#include <unordered_set>

#include "data/shards/parser.h"
#include "data/shards/tar.h"

namespace diptych {

// A run of bytes in a tar archive.
struct TarExtent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

// A WebDataset shard. A sample is a run of members that share a name up to its first dot. In a local file, runs that
// are incomplete wait for the rest of their sample.
class TarParser : public ShardParser {
 public:
  TarParser(const std::string& address, std::unique_ptr<ByteStream> stream, const ReadOptions& options);
  TarParser(const std::string& address, std::unique_ptr<TarReader> tar, const ReadOptions& options);

  std::optional<Sample> next() override;

  // Of the last sample: all its members, with their headers. It means nothing once the shard `is_unsorted`.
  TarExtent extent() const { return extent_; }
  bool is_unsorted() const { return is_unsorted_; }
  bool reads_plain_file() const { return tar_->reads_plain_file(); }

 private:
  struct Member {
    std::string key;
    std::string field;
  };

  // What has been read of a sample.
  struct Parts {
    void add(Parts later);

    std::string key;
    int64_t number = 0;  // Of its first run.
    Strings fields;
    std::string image_field, caption, json;
    EncodedImage image;
    int64_t label = -1;
    std::vector<std::pair<std::string, double>> captions;
  };

  std::optional<Member> next_member();
  Parts read_run();
  void read_json(Parts& parts);
  bool is_annotated(const Parts& parts) const;
  bool is_complete(const Parts& parts) const { return !parts.image_field.empty() && is_annotated(parts); }
  std::optional<Parts> completed_by(Parts run);
  void end_waiting();
  Sample sample_from(Parts parts);

  ReadOptions options_;
  bool is_local_;
  std::unique_ptr<TarReader> tar_;
  std::optional<Member> member_;  // The next one; its bytes are still to be read.
  TarExtent extent_;
  int64_t runs_ = 0;
  std::map<std::string, Parts> waiting_;
  std::unordered_set<size_t> given_keys_;  // Their hashes.
  uint64_t bytes_waiting_ = 0;
  std::deque<Parts> last_;  // Complete but for their metadata, when the shard ended.
  bool is_unsorted_ = false, has_json_apart_ = false, has_json_ = false;
};

}  // namespace diptych
