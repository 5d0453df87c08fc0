#pragma once

#include <span>
#include <vector>

#include "data/shards/index.h"
#include "data/shards/reader.h"

// The indexes in the user's cache, which docs/formats.md describes. A cache that is damaged or cannot be written only
// costs time.
namespace diptych {

// Those that are not cached are made, and cached. Ranks that want the same shards at the same time divide that work
// among them, through locks in the cache. A shard has no index unless it is a plain, sorted local tar that reads to its
// end.
std::vector<std::optional<ShardIndex>> indexes_of(std::span<const std::string> addresses, const ReadOptions& options,
                                                  const std::stop_token& stop);

// Makes the index for later, if it can be cached. False for a shard that can have none however whole it is, such as a
// compressed one.
bool cache_index(const std::string& address, const ReadOptions& options);

bool is_index_cached(const std::string& address, const ReadOptions& options);

}  // namespace diptych
