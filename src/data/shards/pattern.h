#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace diptych {

constexpr size_t kMaxShards = 10'000'000;

// Expands `{000..127}` (zeros are kept), `{0..8..2}` and `{a,b}`, nested too. Other braces stay as they are. Fails if
// there would be more than `most` names. A pattern of over 256 bytes is allowed fewer, in proportion.
std::vector<std::string> expand_braces(std::string_view pattern, size_t most = kMaxShards);

// The shards of each `::`-separated part of a WebDataset pattern, after `${X}` is replaced with the variable WDS_X.
std::vector<std::vector<std::string>> expand_shard_pattern(std::string_view pattern);

}  // namespace diptych
