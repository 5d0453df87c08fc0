#pragma once

#include "train/checkpoints/checkpoint.h"
#include "train/options.h"

namespace diptych {

// The checkpoints of one run: those in `<run>/checkpoints/`, and `<run>/previous.pt`, which is the last that was
// overwritten or deleted there. That one lies outside, where open_clip and job scripts do not take it for the newest.
class CheckpointFolder {
 public:
  static constexpr const char* kLatest = "epoch_latest.pt";

  explicit CheckpointFolder(const fs::path& run) : run_(run), folder_(run / "checkpoints") {}

  // The one that `file` belongs to, if it lies as in a run's folder.
  static std::optional<CheckpointFolder> around(const fs::path& file);

  // The N of a name `epoch_N.pt`.
  static std::optional<int64_t> epoch_in(const fs::path& file);

  const fs::path& path() const { return folder_; }
  fs::path latest() const { return folder_ / kLatest; }
  fs::path numbered(int64_t epoch) const { return folder_ / concat("epoch_", epoch, ".pt"); }
  fs::path best() const { return run_ / "best.pt"; }  // Outside, as `previous` is.
  fs::path results() const { return folder_ / "results.jsonl"; }
  int64_t count_results() const;

  // Hidden among the others if their folder is a link, since the run's own may then be on a small disk.
  fs::path previous() const { return fs::is_symlink(folder_) ? folder_ / ".previous.pt" : run_ / "previous.pt"; }

  // By how far into the run they are, whatever the files' times say. A latest one that cannot tell comes first.
  std::vector<fs::path> newest_first() const;

  struct Newest {
    fs::path whole;                 // Empty if there is none.
    std::vector<fs::path> damaged;  // Those that come before it.
    std::string first_damage;
  };

  // Reads each in full until one matches its checksums. The file that is `known_whole` is not read again.
  Newest newest_whole(const fs::path& known_whole = {}) const;

  // Makes a checkpoint appear at a path, atomically.
  using Write = std::function<void(const fs::path&)>;
  void save_latest(const Write& write, bool keeps_previous) const;
  void save_best(const Write& write) const;
  void save_numbered(int64_t epoch, const Write& write, bool delete_previous) const;
  void remove_latest() const;  // With the previous one.

  // Moves those that are damaged or further on than `position` out of the way, so that the newest is that of the new
  // history. `resumed` then takes the place of a latest one, which job scripts look for by name.
  void rewind_to(const RunPosition& position, const fs::path& resumed, const std::vector<fs::path>& damaged) const;

  // Moves those of `files` that are there out of the way, and warns with `reason`.
  void set_aside(std::vector<fs::path> files, const std::string& reason) const;

 private:
  fs::path make_superseded_folder() const;
  std::map<int64_t, fs::path> numbered_files() const;
  void keep_as_previous(const fs::path& file) const;

  fs::path run_;
  fs::path folder_;
};

// Empty if the file is absent or unreadable.
std::optional<TrainingState> state_in(const fs::path& checkpoint);
RunPosition position_in(const fs::path& checkpoint, int64_t epoch_if_unknown);

// Why the file is not whole, which takes reading all of it. Empty if it is.
std::string damage_in(const fs::path& checkpoint);

}  // namespace diptych
