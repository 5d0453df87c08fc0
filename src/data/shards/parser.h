#pragma once

#include <atomic>
#include <map>

#include "data/source.h"
#include "data/tables/options.h"
#include "io/stream.h"

namespace diptych {

using LabelNumbers = std::map<std::string, int64_t>;

struct ReadOptions {
  Annotation annotation = Annotation::kCaption;
  int64_t retries = 3;                       // Of a command or a server, counted from the last sample that it gave.
  bool is_own = false;                       // Rank 0 may not be reading this shard, and so would not warn of it.
  std::atomic<int64_t>* activity = nullptr;  // Counts the samples that are read, for whatever purpose.
  TableOptions parts;
  bool keeps_everything = false;  // A sample's metadata, and both its caption and its label if it has them.
  bool pairs_members = true;      // Of a local tar that is not sorted.
  std::shared_ptr<const LabelNumbers> labels;  // Of Parquet, by name.
  std::optional<int64_t> group_order;          // A seed for the order of Parquet's row groups, if not the stored one.

  // What decides which samples a shard has, for the keys of caches.
  std::string key_for(const std::string& shard) const;
};

// The samples of one shard. Those that lack a needed part are left out; a shard with nothing else is an error.
class ShardParser {
 public:
  virtual ~ShardParser() = default;
  virtual std::optional<Sample> next() = 0;

  // Says which samples were left out; empty if there were none.
  std::string left_out() const;

 protected:
  // `needs` is as "an image and a caption".
  ShardParser(const std::string& address, std::string needs);

  const std::string& address() const { return address_; }  // As it may be shown.
  void note_complete() { ++complete_; }
  void note_incomplete(const std::string& which);
  std::nullopt_t finish(std::string_view advice = "") const;

 private:
  std::string address_, needs_, first_incomplete_;
  int64_t complete_ = 0, incomplete_ = 0;
};

// For a tar or a Parquet file. `started` is the address's stream, if that is open already.
std::unique_ptr<ShardParser> open_parser(const std::string& address, const ReadOptions& options,
                                         const std::stop_token& stop = {},
                                         std::unique_ptr<ByteStream> started = nullptr);

}  // namespace diptych
