#include "train/run_folder.h"

#include "base/log.h"
#include "formats/tensor_file.h"
#include "train/checkpoint.h"

namespace diptych {
namespace {

constexpr const char* kLatest = "epoch_latest.pt";

fs::path root_of(const RunOptions& options) {
  return options.logs.empty() || ascii_lower(options.logs) == "none" ? fs::path()
                                                                     : fs::path(options.logs) / options.name;
}

// The N of each `epoch_N.pt` in `folder`.
std::map<int64_t, fs::path> epoch_files(const fs::path& folder) {
  std::map<int64_t, fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string stem = entry.path().stem().string();
    if (entry.path().extension() != ".pt" || !stem.starts_with("epoch_")) continue;
    if (const std::optional<int64_t> epoch = parse_int(stem.substr(6))) files[*epoch] = entry.path();
  }
  return files;
}

// The one that is furthest into the run, whatever the files' times say.
std::optional<fs::path> newest_checkpoint(const fs::path& folder) {
  const std::map<int64_t, fs::path> epochs = epoch_files(folder);
  fs::path latest = folder / kLatest;
  if (fs::exists(latest) && (epochs.empty() || read_training_state(latest).position.epoch >= epochs.rbegin()->first)) {
    return latest;
  }
  if (epochs.empty()) return std::nullopt;
  return epochs.rbegin()->second;
}

void save(const fs::path& path, const Value& checkpoint) {
  write_torch_file(path, checkpoint);
  log::info("Saved ", path.string());
}

}  // namespace

RunFolder::RunFolder(RunOptions options) : options_(std::move(options)), root_(root_of(options_)) {
  if (!is_kept() || !holds_results() || options_.resume == "latest") return;
  std::error_code ignored;
  if (!options_.resume.empty() && fs::equivalent(fs::absolute(options_.resume).parent_path(), checkpoints(), ignored))
    return;
  fail(root_.string(), " already holds a run. Go on with it by --resume latest, or choose another --name.");
}

// An attempt that failed before its first step leaves nothing worth keeping, and so does not use up its name.
bool RunFolder::holds_results() const {
  if (fs::exists(checkpoints()) && !fs::is_empty(checkpoints())) return true;
  return fs::exists(root_ / "out.log") && read_file(root_ / "out.log").find("Train Epoch: ") != std::string::npos;
}

void RunFolder::create(std::map<std::string, std::string> params) const {
  if (!is_kept()) return;
  make_directories(checkpoints());
  if (options_.tensorboard) make_directories(tensorboard());
  log::copy_to(root_ / "out.log");
  params["name"] = name();
  params["log_path"] = (root_ / "out.log").string();
  params["checkpoint_path"] = checkpoints().string();
  params["tensorboard_path"] = options_.tensorboard ? tensorboard().string() : "";
  std::string text;
  for (const auto& [key, value] : params) text += concat(key, ": ", value, '\n');
  write_file_atomically(root_ / "params.txt", text);
  log::info("Writing to ", root_.string());
}

bool RunFolder::save_epoch(int64_t epoch, bool is_last, const Value& checkpoint) const {
  if (!is_kept()) return false;
  const SaveOptions& wanted = options_.save;
  const bool numbered = is_last || (wanted.frequency > 0 && epoch % wanted.frequency == 0);
  if (numbered) {
    save(epoch_file(epoch), checkpoint);
    const std::map<int64_t, fs::path> files = epoch_files(checkpoints());
    const auto saved = files.find(epoch);
    if (wanted.delete_previous && saved != files.begin()) fs::remove(std::prev(saved)->second);
  }
  // One left by a stop in mid-epoch must not go stale, since job scripts resume from it by name.
  const bool latest = wanted.most_recent || fs::exists(checkpoints() / kLatest);
  if (latest) save_latest(checkpoint);
  return numbered || latest;
}

void RunFolder::save_latest(const Value& checkpoint) const {
  if (is_kept()) save(checkpoints() / kLatest, checkpoint);
}

std::optional<fs::path> find_checkpoint_to_resume(const RunOptions& options) {
  if (options.resume.empty()) return std::nullopt;
  if (options.resume != "latest") return options.resume;
  if (options.name.empty() || root_of(options).empty()) fail_usage("--resume latest needs the run's --name and --logs");
  const fs::path folder = root_of(options) / "checkpoints";
  std::optional<fs::path> newest = newest_checkpoint(folder);
  if (!newest) log::warning("There is no checkpoint in ", folder.string(), ", so this run starts from the beginning");
  return newest;
}

}  // namespace diptych
