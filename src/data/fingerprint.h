#pragma once

#include <functional>

#include "data/shards/parser.h"
#include "data/source.h"

namespace diptych {

// Of `size` samples that can be had by number.
Fingerprint fingerprint_of_samples(int64_t size, const std::function<Sample(int64_t)>& sample_at);

// A command or a server is known only by its address, without the secrets in that.
Fingerprint fingerprint_of_shards(const std::vector<std::string>& addresses, const ReadOptions& options);

// Whether both were read, and no sample that was probed in one was found in the other.
bool have_nothing_in_common(const Fingerprint& a, const Fingerprint& b);

}  // namespace diptych
