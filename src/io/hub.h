#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/file.h"

namespace diptych {

// A repository on the Hugging Face Hub, read through the cache that huggingface_hub uses. All its files come from
// one commit: the first that the Hub names.
class HubRepo {
 public:
  enum class Kind : uint8_t { kModel, kDataset };

  // `id` is "owner/name", perhaps with "@" and a branch, a tag or a commit. A `cache_dir` that is not empty replaces
  // the default cache.
  explicit HubRepo(const std::string& id, const fs::path& cache_dir = {}, Kind kind = Kind::kModel);

  // The sizes of a data set's files, by their names. Like `fetch`, this is the cache's word if the Hub gives none.
  std::map<std::string, uint64_t> list_files();

  // Fails if the cache's disk has too little room for those of the files that it lacks.
  void check_room_for(const std::map<std::string, uint64_t>& files) const;

  // The file's place in the cache, after downloading it or the rest of it if need be. Empty if the repository has no
  // such file. When the Hub is off or out of reach, the cache alone answers.
  std::optional<fs::path> fetch(const std::string& filename);

  // Of a file that `fetch` did not find: whether that is the Hub's word, and not just a gap in the cache.
  bool is_known_absent(const std::string& filename) const;

  // Why the Hub was not asked, for messages about files that were not found. Empty if it was.
  const std::string& offline_reason() const { return offline_reason_; }

 private:
  struct RemoteFile;
  std::optional<fs::path> fetch_at_commit(const std::string& filename);
  std::optional<RemoteFile> look_up(const std::string& filename, int retries);
  std::string ask_for_listing(int retries) const;
  void pin(const std::string& commit);
  bool is_marked_absent(const std::string& filename) const;
  void note_absent(const std::string& filename) const;
  fs::path store(const std::string& filename, const RemoteFile& remote) const;
  std::string cached_commit() const;
  std::optional<fs::path> find_cached(const std::string& filename) const;

  std::string id_;
  Kind kind_;
  std::string revision_ = "main";
  std::string commit_;  // Empty until it is known.
  bool hub_has_answered_ = false;
  fs::path folder_;
  std::string offline_reason_;
};

}  // namespace diptych
