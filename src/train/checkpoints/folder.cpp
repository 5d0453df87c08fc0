#include "train/checkpoints/folder.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "formats/tensor_file.h"

namespace diptych {
namespace {

void save(const fs::path& path, const CheckpointFolder::Write& write) {
  write(path);
  log::info("Saved ", path.string());
}

// `checkpoints` may be a link to another file system.
void move_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) duplicate_file(from, to);
  fs::remove(from);
}

}  // namespace

std::optional<CheckpointFolder> CheckpointFolder::around(const fs::path& file) {
  fs::path folder = file.parent_path();
  if (file.filename() == "previous.pt" && fs::is_directory(folder / "checkpoints")) return CheckpointFolder(folder);
  if (folder.filename() != "checkpoints") folder = fs::absolute(file).lexically_normal().parent_path();
  if (folder.filename() != "checkpoints") return std::nullopt;
  return CheckpointFolder(folder.parent_path());
}

std::optional<int64_t> CheckpointFolder::epoch_in(const fs::path& file) {
  const std::string stem = file.stem().string();
  return file.extension() == ".pt" && stem.starts_with("epoch_") ? parse_int(stem.substr(6)) : std::nullopt;
}

int64_t CheckpointFolder::count_results() const {
  return fs::exists(results()) ? std::ranges::count(read_file(results()), '\n') : 0;
}

std::map<int64_t, fs::path> CheckpointFolder::numbered_files() const {
  std::map<int64_t, fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    if (const std::optional<int64_t> epoch = epoch_in(entry)) files[*epoch] = entry.path();
  }
  return files;
}

std::vector<fs::path> CheckpointFolder::newest_first() const {
  std::vector<std::pair<RunPosition, fs::path>> found;
  if (fs::exists(latest())) found.emplace_back(position_in(latest(), INT64_MAX), latest());
  for (const auto& [epoch, path] : numbered_files()) found.emplace_back(RunPosition{.epoch = epoch}, path);
  // By itself it is what remains of a run whose checkpoints the user has cleared away.
  if (const auto state = found.empty() ? std::nullopt : state_in(previous()))
    found.emplace_back(state->position, previous());
  std::ranges::stable_sort(found, [](const auto& a, const auto& b) { return b.first.is_before(a.first); });
  std::vector<fs::path> paths(found.size());
  std::ranges::transform(found, paths.begin(), [](const auto& entry) { return entry.second; });
  return paths;
}

CheckpointFolder::Newest CheckpointFolder::newest_whole(const fs::path& known_whole) const {
  Newest found;
  for (const fs::path& path : newest_first()) {
    const std::string damage = path == known_whole ? "" : damage_in(path);
    if (damage.empty()) return {path, found.damaged, found.first_damage};
    if (found.damaged.empty()) found.first_damage = damage;
    found.damaged.push_back(path);
  }
  return found;
}

// The old one becomes `previous` only once the new is whole, so a failure or a kill leaves two good states.
void CheckpointFolder::save_latest(const Write& write, bool keeps_previous) const {
  const fs::path held = folder_ / ".held.partial";
  const bool replaces = keeps_previous && fs::exists(latest());
  if (replaces) duplicate_file(latest(), held);
  try {
    save(latest(), write);
  } catch (const Error&) {
    fs::remove(held);
    throw;
  }
  if (replaces) keep_as_previous(held);
}

void CheckpointFolder::remove_latest() const {
  for (const fs::path& file : {previous(), latest()}) fs::remove(file);
}

void CheckpointFolder::save_best(const Write& write) const { save(best(), write); }

void CheckpointFolder::save_numbered(int64_t epoch, const Write& write, bool delete_previous) const {
  save(numbered(epoch), write);
  const std::map<int64_t, fs::path> files = numbered_files();
  const auto saved = files.find(epoch);
  if (!delete_previous || saved == files.begin()) return;
  const fs::path& before = std::prev(saved)->second;
  if (!fs::exists(latest()) || !fs::exists(previous())) keep_as_previous(before);
  fs::remove(before);
}

void CheckpointFolder::keep_as_previous(const fs::path& file) const try {
  move_file(file, previous());
} catch (const Error& error) {
  log::warning("There will be no earlier checkpoint to fall back to: ", error.what());
  fs::remove(file);
}

void CheckpointFolder::rewind_to(const RunPosition& position, const fs::path& resumed,
                                 const std::vector<fs::path>& damaged) const {
  std::set<fs::path> moved;
  for (const auto& [epoch, path] : numbered_files()) {
    if (epoch > position.epoch) moved.insert(path);
  }
  for (const fs::path& path : {latest(), previous()}) {
    if (position.is_before(position_in(path, 0))) moved.insert(path);
  }
  std::error_code ignored;
  for (const fs::path& path : damaged) {
    if (fs::equivalent(path.parent_path(), folder_, ignored)) moved.insert(folder_ / path.filename());
  }
  if (moved.empty()) return;
  const fs::path aside = make_superseded_folder();
  for (const fs::path& path : moved) {
    const bool is_replaced = path == latest() && !resumed.empty();
    (is_replaced ? duplicate_file : move_file)(path, aside / path.filename());
    if (is_replaced) duplicate_file(resumed, path);
  }
  log::warning("Going back in this run. Its later or damaged checkpoints are now in ", aside.string());
}

void CheckpointFolder::set_aside(std::vector<fs::path> files, const std::string& reason) const {
  std::erase_if(files, [](const fs::path& file) { return !fs::exists(file); });
  if (files.empty()) return;
  const fs::path aside = make_superseded_folder();
  for (const fs::path& file : files) move_file(file, aside / file.filename());
  log::warning(reason, ", and is now in ", aside.string());
}

fs::path CheckpointFolder::make_superseded_folder() const {
  return make_new_directory(run_ / log::timestamp("superseded-%Y_%m_%d-%H_%M_%S"));
}

std::optional<TrainingState> state_in(const fs::path& checkpoint) try {
  return read_training_state(checkpoint);
} catch (const Error&) {
  return std::nullopt;
}

RunPosition position_in(const fs::path& checkpoint, int64_t epoch_if_unknown) {
  return state_in(checkpoint).value_or(TrainingState{.position = {.epoch = epoch_if_unknown}}).position;
}

std::string damage_in(const fs::path& checkpoint) try {
  read_tensor_file(checkpoint);
  return {};
} catch (const Error& error) {
  return error.what();
}

}  // namespace diptych
