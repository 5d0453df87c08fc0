#pragma once

#include "formats/value.h"
#include "io/file.h"
#include "train/options.h"

namespace diptych {

// `<logs>/<name>/`, laid out as open_clip does. With `--logs none` there is no folder and nothing is written.
class RunFolder {
 public:
  // Writes nothing yet. Fails if another run's results are there, unless this one resumes them.
  explicit RunFolder(RunOptions options);

  // Makes the folder, starts `out.log` and writes `params.txt`.
  void create(std::map<std::string, std::string> params) const;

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
  bool holds_results() const;

  RunOptions options_;
  fs::path root_;
};

// The file that `--resume` means. Empty without that flag, and for `latest` when the run has no checkpoint yet.
std::optional<fs::path> find_checkpoint_to_resume(const RunOptions& options);

}  // namespace diptych
