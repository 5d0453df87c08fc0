#include "train/outputs.h"

#include "base/log.h"
#include "io/outputs.h"
#include "pretrained/origin.h"
#include "train/checkpoints/folder.h"

namespace diptych {
namespace {

bool is_checkpoint(const fs::path& file) { return state_in(file).value_or(TrainingState()).has_optimizer(); }

// By its place, since replacing a hard link to it loses nothing.
void check_is_not_read(const fs::path& output, const std::vector<fs::path>& weights, const char* flag) {
  for (const fs::path& input : weights) {
    if (std::error_code gone; !is_same_file(input, output) || fs::canonical(input, gone) != fs::canonical(output))
      continue;
    fail_usage(output.string(),
               " would be replaced, and this run reads its weights. Copy it elsewhere, or choose another ", flag, ".");
  }
}

}  // namespace

void check_run_replaces_nothing(const RunOptions& options, const std::vector<fs::path>& weights,
                                const std::optional<fs::path>& resumed) {
  std::vector<fs::path> others = weights;
  if (resumed) std::erase(others, *resumed);
  if (options.keeps_logs() && !options.name.empty()) {
    const fs::path root = fs::path(options.logs) / options.name;
    const CheckpointFolder folder(root);
    check_replaceable(root / "params.txt", "the flags of a run", "--name",
                      [](std::string_view text) { return text.find("\ncheckpoint_path: ") != std::string_view::npos; });
    // Beside other checkpoints it may be a damaged one.
    check_replaceable(folder.previous(), "a checkpoint", "--name", [&](std::string_view /*bytes*/) {
      return !folder.newest_first().empty() || is_checkpoint(folder.previous());
    });
    check_is_not_read(folder.best(), weights, "--name");
    for (const fs::path& file : {folder.latest(), folder.previous()}) check_is_not_read(file, others, "--name");
  }
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(options.save.step_folder.value_or(""), ignored)) {
    if (!entry.path().filename().string().starts_with("step_")) continue;
    const fs::path file = entry.path() / kStepFile;
    check_replaceable(file, "a checkpoint", "--checkpoint-output-dir",
                      [&](std::string_view /*bytes*/) { return is_checkpoint(file); });
    check_is_not_read(file, others, "--checkpoint-output-dir");
  }
}

void prepare_step_folders(const fs::path& folder, bool resumes) {
  if (folder.empty()) return;
  make_directories(folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (resumes || !entry.path().filename().string().starts_with("step_")) continue;
    log::warning(folder.string(),
                 " holds the steps of an earlier run. Those that this one saves too will be replaced.");
    return;
  }
}

}  // namespace diptych
