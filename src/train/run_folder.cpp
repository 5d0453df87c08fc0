#include "train/run_folder.h"

#include <algorithm>

#include "base/log.h"
#include "io/outputs.h"

namespace diptych {

RunFolder::RunFolder(RunOptions options) : options_(std::move(options)) {
  const fs::path root = fs::path(options_.logs) / options_.name;
  const bool is_named = options_.keeps_logs() && !options_.name.empty() && !options_.is_dry_run;
  if (is_named && !options_.remote.folder.empty()) {
    remote_ = std::make_unique<RemoteSync>(options_.remote, root, options_.name);
  }
  const bool fetches = remote_ && options_.resume == "latest" && remote_->holds_a_run();
  if (is_named && (fetches || fs::is_directory(root / "checkpoints"))) take(root);
  resume_file_ = find_resume_file(options_, fetches ? remote_->fetch_newest() : fs::path());
}

void RunFolder::take(const fs::path& root) {
  root_ = root;
  make_directories(checkpoints().path());
  lock_ = std::make_unique<File>(root_ / ".lock", File::Mode::kAppend);
  if (!lock_->try_lock()) fail("another job is running in ", root_.string());
  for (const fs::path& folder : {root_, checkpoints().path()}) AtomicFile::remove_abandoned(folder);
}

void RunFolder::create(const std::string& default_name) {
  const fs::path logs = options_.logs;
  if (options_.name.empty()) {
    // The jobs of a sweep start in the same second.
    options_.name = options_.keeps_logs() ? make_new_directory(logs / default_name).filename().string() : default_name;
  }
  if (!options_.keeps_logs()) return;
  if (!options_.remote.folder.empty() && !remote_)
    remote_ = std::make_unique<RemoteSync>(options_.remote, logs / name(), name());
  const char* advice = " already holds a run. Go on with it by --resume latest, or choose another --name.";
  const bool goes_on = options_.resume == "latest" || resumes_itself() ||
                       (remote_ && options_.resume.starts_with(remote_->address() + "/"));
  if (remote_ && remote_->holds_a_run() && !goes_on) fail(remote_->address(), advice);
  // An attempt that ended before its first save leaves nothing to lose, and so does not use up its name.
  const bool may_be_used = lock_ && goes_on;
  if (!lock_) take(logs / name());
  const auto files = std::distance(fs::directory_iterator(checkpoints().path()), {});
  const bool only_evaluated = options_.evaluate_first && files == 1 && checkpoints().count_results() == 1;
  if (!may_be_used && files > 0 && !only_evaluated) fail(root_.string(), advice);
  if (remote_) remote_->fetch_records();
  if (options_.tensorboard) make_directories(tensorboard());
  log::copy_to(root_ / "out.log");
  log::info("Writing to ", root_.string());
}

bool RunFolder::resumes_itself() const {
  if (!is_kept() || resume_file_.path.empty()) return false;
  const fs::path folder = fs::absolute(resume_file_.path).parent_path();
  return is_same_file(folder, checkpoints().path()) || is_same_file(resume_file_.path, checkpoints().previous());
}

void RunFolder::write_params(Params params, bool replace) const {
  if (!is_kept() || (!replace && fs::exists(root_ / "params.txt"))) return;
  params["name"] = name();
  params["log_path"] = (root_ / "out.log").string();
  params["checkpoint_path"] = checkpoints().path().string();
  params["tensorboard_path"] = options_.tensorboard ? tensorboard().string() : "";
  std::string text;
  for (const auto& [key, value] : params) text += concat(key, ": ", value, '\n');
  write_file_atomically(root_ / "params.txt", text);
}

void RunFolder::rewind_to(const RunPosition& position) {
  if (!is_kept()) return;
  if (resume_file_.path.empty()) {
    checkpoints().set_aside({checkpoints().best(), options_.evaluate_first ? checkpoints().results() : fs::path()},
                            "What an earlier attempt evaluated does not count");
    resume_file_.results = checkpoints().count_results();
  }
  checkpoints().rewind_to(position, resume_file_.path, resume_file_.damaged);
  if (remote_) remote_->rewind_to(position);
  resume_file_.download.reset();
}

fs::path RunFolder::fall_back_to(const RunPosition& position) {
  if (!is_kept()) return {};
  const std::vector<fs::path> files = checkpoints().newest_first();
  const auto is_later = [&](const fs::path& file) { return position.is_before(position_in(file, INT64_MAX)); };
  const auto last = std::ranges::find_if_not(files, is_later);
  fs::path kept = last == files.end() ? fs::path() : *last;
  checkpoints().rewind_to(position, kept, {});
  if (remote_) remote_->rewind_to(position);
  return kept;
}

void RunFolder::start_uploads() {
  if (remote_) remote_->start();
}

void RunFolder::finish_uploads() {
  if (remote_) remote_->finish();
}

}  // namespace diptych
