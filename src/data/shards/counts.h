#pragma once

#include <map>
#include <span>

#include "data/shards/reader.h"

// How many samples local shards hold.
namespace diptych {

// Of all of them, from `sizes.json` or `__len__` beside them.
std::optional<int64_t> listed_total(std::span<const std::string> addresses);

// The same, once it has been held against the shards that are likeliest to have changed. If it is stale, there is a
// warning and no result.
std::optional<int64_t> checked_total(std::span<const std::string> addresses, const ReadOptions& options);

// Of one, from `sizes.json` or img2dataset's `_stats.json` beside it. Empty if these cannot be read.
std::optional<int64_t> listed_count(const std::string& address);

// Puts these counts into the `sizes.json` beside each shard, keeping its other entries. Returns the files.
std::vector<std::string> write_counts(const std::map<fs::path, int64_t>& counts);

struct SampleCount {
  int64_t samples;
  bool is_whole = true;  // If not, the shard breaks off after these.
};

// Of one of so many `shards`, by reading through it. The result is cached, as docs/formats.md describes. Among many,
// a shard is not read if its `_stats.json` was written after it.
SampleCount count_samples(const std::string& address, const ReadOptions& options, size_t shards);

}  // namespace diptych
