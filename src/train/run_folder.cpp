#include "train/run_folder.h"

#include "base/log.h"
#include "formats/tensor_file.h"

namespace diptych {
namespace {

constexpr const char* kLatest = "epoch_latest.pt";

fs::path root_of(const RunOptions& options) {
  return options.keeps_logs() ? fs::path(options.logs) / options.name : fs::path();
}

// Makes a new folder in `parent` and returns its name. The jobs of a sweep start in the same second.
std::string claim_name(const fs::path& parent, const std::string& wanted) {
  make_directories(parent);
  std::string name = wanted;
  for (int number = 2; !fs::create_directory(parent / name); ++number) name = concat(wanted, "-", number);
  return name;
}

// Empty if the file is absent or unreadable.
std::optional<RunPosition> position_in(const fs::path& checkpoint) try {
  return read_training_state(checkpoint).position;
} catch (const Error&) {
  return std::nullopt;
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

RunFolder::RunFolder(RunOptions options, const std::string& default_name) : options_(std::move(options)) {
  if (options_.name.empty())
    options_.name = options_.keeps_logs() ? claim_name(options_.logs, default_name) : default_name;
  root_ = root_of(options_);
  if (!is_kept()) return;
  make_directories(checkpoints());
  if (!lock_.emplace(root_ / ".lock", File::Mode::kAppend).try_lock())
    fail("another job is running in ", root_.string());
  AtomicFile::remove_abandoned(checkpoints());
  check_unused();
  if (options_.tensorboard) make_directories(tensorboard());
  log::copy_to(root_ / "out.log");
  log::info("Writing to ", root_.string());
}

void RunFolder::check_unused() const {
  if (options_.resume == "latest") return;
  std::error_code ignored;
  if (!options_.resume.empty() && fs::equivalent(fs::absolute(options_.resume).parent_path(), checkpoints(), ignored))
    return;
  // An attempt that failed before its first step leaves nothing worth keeping, and so does not use up its name.
  const bool trained =
      fs::exists(root_ / "out.log") && read_file(root_ / "out.log").find("Train Epoch: ") != std::string::npos;
  if (trained || !fs::is_empty(checkpoints())) {
    fail(root_.string(), " already holds a run. Go on with it by --resume latest, or choose another --name.");
  }
}

void RunFolder::write_params(std::map<std::string, std::string> params, bool replace) const {
  if (!is_kept() || (!replace && fs::exists(root_ / "params.txt"))) return;
  params["name"] = name();
  params["log_path"] = (root_ / "out.log").string();
  params["checkpoint_path"] = checkpoints().string();
  params["tensorboard_path"] = options_.tensorboard ? tensorboard().string() : "";
  std::string text;
  for (const auto& [key, value] : params) text += concat(key, ": ", value, '\n');
  write_file_atomically(root_ / "params.txt", text);
}

void RunFolder::rewind_to(const RunPosition& position) const {
  if (!is_kept()) return;
  std::vector<fs::path> later;
  for (const auto& [epoch, path] : epoch_files(checkpoints())) {
    if (epoch > position.epoch) later.push_back(path);
  }
  const std::optional<RunPosition> latest = position_in(checkpoints() / kLatest);
  if (latest && std::pair(latest->epoch, latest->samples) > std::pair(position.epoch, position.samples)) {
    later.push_back(checkpoints() / kLatest);
  }
  if (later.empty()) return;
  const fs::path aside = root_ / claim_name(root_, log::timestamp("superseded-%Y_%m_%d-%H_%M_%S"));
  for (const fs::path& path : later) fs::rename(path, aside / path.filename());
  log::warning("Going back in this run. Its later checkpoints are now in ", aside.string());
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
