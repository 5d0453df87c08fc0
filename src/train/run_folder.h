#pragma once

#include "train/checkpoints/remote_sync.h"
#include "train/checkpoints/resume.h"

namespace diptych {

// `<logs>/<name>/`, laid out as open_clip does, and its remote copy. With `--logs none` there is no folder and nothing
// is written, which is how it is on every rank but rank 0.
class RunFolder {
 public:
  RunFolder() = default;

  // Locks the folder if there is one yet, so that no other job saves into it after its newest checkpoint was chosen.
  // A dry run only looks for that checkpoint, and not in the remote copy.
  explicit RunFolder(RunOptions options);

  const ResumeFile& resume_file() const { return resume_file_; }

  // Makes the folder and starts `out.log`. Fails if another run's results are there and this one does not resume them.
  // `default_name` serves if the options have none, numbered if it is taken.
  void create(const std::string& default_name);

  // A job that only evaluates does not `replace` the record of how the run was trained.
  void write_params(Params params, bool replace) const;

  // Makes `position` the furthest that the run has come, here and in the remote copy.
  void rewind_to(const RunPosition& position);

  // The same for a run that has gone wrong since. Returns the newest checkpoint that is left, if any.
  fs::path fall_back_to(const RunPosition& position);

  void start_uploads();
  void finish_uploads();

  const std::string& name() const { return options_.name; }
  bool is_kept() const { return !root_.empty(); }
  fs::path tensorboard() const { return root_ / "tensorboard"; }
  CheckpointFolder checkpoints() const { return CheckpointFolder(root_); }

  // Whether the checkpoint that is resumed is one of this folder's.
  bool resumes_itself() const;

 private:
  void take(const fs::path& root);

  RunOptions options_;
  fs::path root_;
  std::unique_ptr<File> lock_;
  std::unique_ptr<RemoteSync> remote_;
  ResumeFile resume_file_;
};

}  // namespace diptych
