#pragma once

#include "formats/value.h"
#include "io/file.h"
#include "train/checkpoint.h"
#include "train/options.h"

namespace diptych {

// `<logs>/<name>/`, laid out as open_clip does. With `--logs none` there is no folder and nothing is written.
class RunFolder {
 public:
  // Makes the folder, locks it and starts `out.log`. Fails if another job is using it, or if another run's results are
  // there and this one does not resume them. `default_name` serves if the options have none, numbered if it is taken.
  RunFolder(RunOptions options, const std::string& default_name);

  // A job that only evaluates does not `replace` the record of how the run was trained.
  void write_params(std::map<std::string, std::string> params, bool replace) const;

  // Moves the checkpoints that are further on than `position` out of the way, so that `latest` follows the new history.
  void rewind_to(const RunPosition& position) const;

  const std::string& name() const { return options_.name; }
  bool is_kept() const { return !root_.empty(); }
  fs::path tensorboard() const { return root_ / "tensorboard"; }
  fs::path results() const { return checkpoints() / "results.jsonl"; }

  // Writes what the options ask for after `epoch`, and returns whether that was anything.
  bool save_epoch(int64_t epoch, bool is_last, const Value& checkpoint) const;
  void save_latest(const Value& checkpoint) const;

 private:
  fs::path checkpoints() const { return root_ / "checkpoints"; }
  fs::path epoch_file(int64_t epoch) const { return checkpoints() / concat("epoch_", epoch, ".pt"); }
  void check_unused() const;

  RunOptions options_;
  fs::path root_;
  std::optional<File> lock_;
};

// The file that `--resume` means. Empty without that flag, and for `latest` when the run has no checkpoint yet.
std::optional<fs::path> find_checkpoint_to_resume(const RunOptions& options);

}  // namespace diptych
