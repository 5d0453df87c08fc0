#pragma once

#include "data/pack/pack.h"
#include "data/shards/tar.h"

// Packing first goes through its input part by part: a shard, or a run of rows. For each it leaves the samples that
// passed the filters in a scratch folder, ready to be copied to a shard, with an index of all.
namespace diptych {

struct PackEntry {
  int64_t part = 0;  // The key of its files.
  uint64_t offset = 0, size = 0;
  int64_t digest = 0, name = 0;  // Digests of the image as it was read, and of its name.
  int64_t pixels = 0;
  int64_t group = -1;  // Of near-duplicates.
  Verdict verdict = Verdict::kUnusable;
};

class PackParts {
 public:
  PackParts(const Collection& collection, const Filters& filters, const PackOptions& options, fs::path scratch);

  int64_t count() const;

  // Does nothing if an earlier job has left this part, from the same input and settings. Returns its key.
  int64_t prepare(int64_t part, const std::function<void(int64_t samples)>& on_progress);

  std::vector<PackEntry> entries_of(int64_t key) const;
  void copy(const PackEntry& entry, const std::string& key_in_shard, TarWriter& shard) const;

 private:
  struct Prepared;

  std::function<std::optional<Sample>()> samples_in(int64_t part) const;
  int64_t key_of(int64_t part) const;
  Prepared prepared(Sample sample) const;
  void examine(Sample sample, Prepared& result) const;
  fs::path file_of(int64_t key, const char* ending) const;

  const Collection& collection_;
  const Filters& filters_;
  const PackOptions& options_;
  fs::path scratch_;
  Classes classes_{std::ssize(collection_.class_names), collection_.class_names};
  std::string settings_;
  int64_t faults_ = 0;
  bool has_resumed_ = false;
};

}  // namespace diptych
