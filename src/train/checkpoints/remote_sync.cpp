#include "train/checkpoints/remote_sync.h"

#include <algorithm>
#include <condition_variable>

#include "base/log.h"

namespace diptych {
namespace {

// What is worth having elsewhere, relative to `run`.
std::vector<fs::path> files_to_copy(const fs::path& run) {
  std::vector<fs::path> files;
  for (const char* folder : {"", "checkpoints", "tensorboard"}) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(run / folder, ignored)) {
      const std::string name = entry.path().filename();
      if (entry.is_regular_file(ignored) && !name.starts_with('.') && name != "previous.pt")
        files.push_back(fs::path(folder) / name);
    }
  }
  return files;
}

}  // namespace

RemoteSync::RemoteSync(const RemoteOptions& options, fs::path run, const std::string& name)
    : s3_(options.stall_seconds),
      seconds_(options.seconds),
      run_(std::move(run)),
      address_(concat(options.folder, options.folder.ends_with('/') ? "" : "/", name)),
      listed_(in_context("--remote-sync", [&] { return s3_.list(address_ + "/checkpoints"); })) {}

bool RemoteSync::holds_a_run() const {
  return std::ranges::any_of(listed_, [](const auto& file) { return file.first.ends_with(".pt"); });
}

fs::path RemoteSync::fetch_newest() {
  const CheckpointFolder folder(run_);
  make_directories(folder.path());
  fs::path newest = folder.newest_whole().whole;
  RunPosition best = position_in(newest, -1);
  const auto fetch = [&](const std::string& name) {
    if (!fetch_if_further(name, best)) return;
    was_behind_ = true;
    newest = folder.path() / name;
  };
  std::map<int64_t, std::string, std::greater<>> numbered;
  for (const auto& [name, size] : listed_) {
    if (const std::optional<int64_t> epoch = CheckpointFolder::epoch_in(name)) numbered[*epoch] = name;
  }
  if (listed_.contains(CheckpointFolder::kLatest)) fetch(CheckpointFolder::kLatest);
  for (const auto& [epoch, name] : numbered) {
    if (epoch > best.epoch) fetch(name);
  }
  if (holds_a_run() && folder.newest_first().empty()) fail("no checkpoint in ", address_, " is whole");
  return newest;
}

bool RemoteSync::fetch_if_further(const std::string& name, RunPosition& best) {
  const std::string address = concat(address_, "/checkpoints/", name);
  AtomicFile file(CheckpointFolder(run_).path() / name);
  s3_.download(address, file.file());
  if (const std::string damage = damage_in(file.file().path()); !damage.empty()) {
    log::warning(address, " is damaged, and is passed over: ", damage);
    return false;
  }
  const RunPosition position = read_training_state(file.file().path()).position;
  if (name == CheckpointFolder::kLatest) latest_ = position;
  if (!best.is_before(position)) return false;
  file.commit();
  log::info("Downloaded ", address);
  best = position;
  return true;
}

void RemoteSync::fetch_records() const {
  const auto fetch = [&](const fs::path& name, const auto& is_there) {
    if ((!was_behind_ && fs::exists(run_ / name)) || !is_there()) return;
    AtomicFile file(run_ / name);
    s3_.download(concat(address_, "/", name.string()), file.file());
    file.commit();
  };
  std::optional<decltype(listed_)> outside;
  for (const char* name : {"out.log", "best.pt"}) {
    fetch(name,
          [&] { return holds_a_run() && (outside ? *outside : outside.emplace(s3_.list(address_))).contains(name); });
  }
  fetch("checkpoints/results.jsonl", [&] { return listed_.contains("results.jsonl"); });
}

void RemoteSync::rewind_to(const RunPosition& position) {
  const std::string folder = address_ + "/checkpoints";
  if (was_started_) {
    uploader_ = {};
    listed_ = s3_.list(folder);
    latest_.reset();
  }
  const std::string aside = concat(address_, log::timestamp("/superseded-%Y_%m_%d-%H_%M_%S/"));
  const auto is_later = [&](const std::string& name) {
    if (name != CheckpointFolder::kLatest) return CheckpointFolder::epoch_in(name) > position.epoch;
    if (!latest_) latest_ = position_in(s3_.download_to_memory(concat(folder, "/", name))->path(), INT64_MAX);
    return position.is_before(*latest_);
  };
  const size_t moved = std::erase_if(listed_, [&](const auto& file) {
    if (!is_later(file.first)) return false;
    s3_.move(concat(folder, "/", file.first), aside + file.first);
    uploaded_.erase(fs::path("checkpoints") / file.first);
    return true;
  });
  if (moved > 0) log::warning("The remote copy's later or damaged checkpoints are now in ", aside);
}

void RemoteSync::start() {
  for (const auto& [name, size] : listed_) {
    const fs::path file = fs::path("checkpoints") / name;
    std::error_code ignored;
    if (CheckpointFolder::epoch_in(name) && fs::file_size(run_ / file, ignored) == size) {
      uploaded_[file] = {fs::last_write_time(run_ / file), size};
    }
  }
  upload_changes({});
  was_started_ = true;
  uploader_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, std::chrono::seconds(seconds_), [&] { return stop.stop_requested(); })) {
      try {
        upload_changes(stop);
      } catch (const std::exception& error) {
        if (!stop.stop_requested()) log::warning("The remote copy is behind, and will be tried again: ", error.what());
      }
    }
  });
}

void RemoteSync::finish() {
  if (!was_started_) return;
  uploader_ = {};
  upload_changes({});
  log::info("Copied the run to ", address_);
}

// `aws` opens a large file once for each part, so it is given links that a new save cannot replace, and copies of the
// files that grow. `aws s3 sync` would also miss a save of the same size that was made during the last upload.
void RemoteSync::upload_changes(const std::stop_token& stop) {
  // A killed job's command may still be running, and must not find other files under the names that it was given.
  fs::remove_all(run_ / ".upload");
  const fs::path stage = run_ / ".upload" / std::to_string(std::chrono::system_clock::now().time_since_epoch().count());
  decltype(uploaded_) changed;
  for (const fs::path& file : files_to_copy(run_)) {
    std::error_code gone;
    const std::pair version(fs::last_write_time(run_ / file, gone), fs::file_size(run_ / file, gone));
    if (gone || uploaded_[file] == version) continue;
    make_directories((stage / file).parent_path());
    if (file.extension() == ".pt") {
      duplicate_file(run_ / file, stage / file);
    } else {
      fs::copy_file(run_ / file, stage / file);
    }
    changed[file] = version;
  }
  if (!changed.empty()) s3_.upload(stage, address_, stop);
  for (const auto& [file, version] : changed) uploaded_[file] = version;
  fs::remove_all(run_ / ".upload");
}

}  // namespace diptych
