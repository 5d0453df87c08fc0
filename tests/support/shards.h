#pragma once

#include "base/strings.h"
#include "support/files.h"

namespace diptych::testing {

// The user's cache is this folder for as long as the object lasts.
class ScratchCache : public Scratch {
 public:
  ScratchCache() { setenv("XDG_CACHE_HOME", (*this / "").c_str(), 1); }
  ~ScratchCache() { setenv("XDG_CACHE_HOME", before_.c_str(), 1); }
  ScratchCache(const ScratchCache&) = delete;
  ScratchCache& operator=(const ScratchCache&) = delete;

 private:
  std::string before_ = environment("XDG_CACHE_HOME");
};

// The `Spread` of one rank.
inline std::vector<int64_t> here(int64_t count, const std::function<int64_t(int64_t)>& work) {
  std::vector<int64_t> results(count);
  for (int64_t i = 0; i < count; ++i) results[i] = work(i);
  return results;
}

}  // namespace diptych::testing
