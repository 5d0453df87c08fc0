#pragma once

#include <optional>
#include <string>

#include "io/file.h"

namespace diptych {

// A model repository on the Hugging Face Hub, read through the cache that huggingface_hub uses. Honours HF_HOME,
// HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE.
class HubRepo {
 public:
  // `id` is "owner/name". A `cache_dir` that is not empty replaces the default cache.
  explicit HubRepo(std::string id, const fs::path& cache_dir = {});

  // The file's place in the cache, after downloading it or the rest of it if need be. Empty if the repository has no
  // such file. When the Hub is off or out of reach, the cache alone answers.
  std::optional<fs::path> fetch(const std::string& filename);

  // Why the Hub was not asked, for messages about files that were not found. Empty if it was.
  const std::string& offline_reason() const { return offline_reason_; }

 private:
  struct RemoteFile;
  std::optional<RemoteFile> look_up(const std::string& filename) const;
  fs::path store(const RemoteFile& remote) const;
  std::optional<fs::path> find_cached(const std::string& filename) const;

  std::string id_;
  fs::path folder_;
  std::string offline_reason_;
};

}  // namespace diptych
