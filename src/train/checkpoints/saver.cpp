#include "train/checkpoints/saver.h"

#include <thread>

#include "base/log.h"
#include "base/patience.h"
#include "dist/agreement.h"
#include "dist/watch.h"
#include "formats/tensor_file.h"
#include "pretrained/origin.h"

namespace diptych {
namespace {

// A sync shows no progress, and a short --stall-timeout must not cost a save that is only slow.
constexpr double kLeastSecondsToWrite = 600;

fs::path step_file(const fs::path& folder, int64_t number) { return folder / concat("step_", number) / kStepFile; }

// Rank 0 writes each tensor beside `path` as the ranks gather it, so that none of them holds the model. Putting the
// file on the disk and in its place is left to the result, which makes any further path a duplicate.
CheckpointFolder::Write gather_into_file(const Group& group, const Value& checkpoint, const fs::path& path) {
  const Pickled pickled = write_pickle(checkpoint);
  auto next = pickled.storages.begin();
  std::shared_ptr<AtomicFile> file;
  std::string failure;
  try {
    if (group.is_rank0()) {
      make_directories(path.parent_path());
      file = std::make_shared<AtomicFile>(path);
      write_torch_archive(file->file(), pickled, [&] { return (next++)->fetched(); });
    }
  } catch (const LostRank&) {
    throw;
  } catch (const Error& error) {
    failure = error.what();
  }
  for (; next != pickled.storages.end(); ++next) next->fetched();
  together(group, [&] { failure.empty() ? void() : fail(failure); });
  return [file, path](const fs::path& to) { to == path ? file->commit() : duplicate_file(path, to); };
}

// `<folder>/step_N/checkpoint.pt` for each of these N: checkpoints by step, outside the run's folder.
void save_step_folders(const fs::path& folder, const std::vector<int64_t>& numbers,
                       const CheckpointFolder::Write& write) {
  const auto file = [&](int64_t number) { return step_file(folder, number); };
  for (const int64_t number : numbers) {
    make_directories(file(number).parent_path());
    if (number == numbers[0]) {
      write(file(number));
    } else {
      duplicate_file(file(numbers[0]), file(number));
    }
    log::info("Saved ", file(number).parent_path().string());
  }
}

// Detached, since a hung disk must not keep the process from ending. A run that is out of memory may get no thread, and
// still has to save.
void start_writing(std::packaged_task<void()> write, const std::shared_ptr<void>& hold) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(write));
  try {
    std::thread([task, hold] { (*task)(); }).detach();
  } catch (const std::system_error&) {
    (*task)();
  }
}

}  // namespace

Saver::Saver(Group group, const RunFolder& folder, const RunOptions& options, int64_t device_iterations,
             double stall_seconds, bool is_divided, MakeCheckpoint make)
    : group_(std::move(group)),
      folder_(folder),
      options_(options.save),
      device_iterations_(device_iterations),
      keeps_logs_(options.keeps_logs() && !options_.is_off()),
      seconds_to_write_(std::max(stall_seconds, kLeastSecondsToWrite)),
      is_divided_(is_divided),
      make_(std::move(make)) {}

Saver::Request Saver::for_epoch(int64_t step, int64_t epoch, bool is_last) const {
  const bool has_latest = all_reduce_or(group_, folder_.is_kept() && fs::exists(folder_.checkpoints().latest()));
  Request request{.step = step, .latest = options_.most_recent || has_latest || latest_step_};
  if (is_last || (options_.frequency > 0 && epoch % options_.frequency == 0)) request.numbered = epoch;
  if (request.numbered && options_.keeps_least) request.latest = options_.most_recent;
  request.latest |= is_due_at(step) && !request.numbered;
  return request;
}

std::vector<int64_t> Saver::step_folders_at(int64_t step, bool is_last) const {
  if (!options_.step_folder || options_.is_off() || step % device_iterations_ != 0) return {};
  const int64_t taken = step / device_iterations_;
  if (is_last) return {taken - 1, taken};
  if (options_.step_interval > 0 && (taken - 1) % options_.step_interval == 0) return {taken - 1};
  return {};
}

bool Saver::is_overdue() const {
  if (writing_.valid()) {
    if (writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return since_write_began_.seconds() > seconds_to_write_;
    writing_.get();
  }
  return keeps_logs_ && folder_.is_kept() && options_.every_minutes > 0 &&
         since_saved_.seconds() >= 60 * options_.every_minutes;
}

CheckpointFolder::Write Saver::prepare(const Request& request) const {
  if (!is_divided_) {
    return [checkpoint = make_(request.in_background)](const fs::path& path) { write_torch_file(path, checkpoint); };
  }
  const CheckpointFolder& files = folder_.checkpoints();
  fs::path first = files.best();  // In the order of `save`.
  if (request.numbered) first = files.numbered(*request.numbered);
  if (request.latest) first = files.latest();
  if (!request.step_folders.empty()) first = step_file(options_.step_folder.value_or(""), request.step_folders[0]);
  const std::shared_ptr<void> patience = group_.be_patient(seconds_to_write_);
  return gather_into_file(group_, make_(/*snapshot=*/false), first);
}

void Saver::save(Request request) {
  if (!keeps_logs_) {
    request.latest = request.best = false;
    request.numbered.reset();
  }
  const bool is_for_run = request.latest || request.numbered;
  if (!is_for_run && !request.best && request.step_folders.empty()) return;
  wait();
  CheckpointFolder::Write checkpoint = prepare(request);
  if (request.latest) latest_step_ = request.step;
  if (is_for_run) {
    saved_step_ = request.step;
    since_saved_.restart();
  }
  if (group_.is_rank0()) {
    since_write_began_.restart();
    const bool deletes = options_.delete_previous && !request.keeps_others;
    std::packaged_task<void()> write([request, deletes, least = options_.keeps_least && !request.keeps_others,
                                      files = folder_.checkpoints(), steps = options_.step_folder.value_or(""),
                                      held = std::move(checkpoint)]() mutable {
      const CheckpointFolder::Write written = std::exchange(held, {});
      save_step_folders(steps, request.step_folders, written);
      // The latest first: a script that finds none there would start the run again.
      if (request.latest) files.save_latest(written, /*keeps_previous=*/!least);
      if (request.numbered) files.save_numbered(*request.numbered, written, deletes);
      if (request.numbered && !request.latest && least) files.remove_latest();
      if (request.best) files.save_best(written);
    });
    writing_ = write.get_future();
    start_writing(std::move(write), group_.put_off_exit());
  }
  if (!request.in_background) wait();
}

void Saver::wait() {
  run_on_rank0(group_, [this] {
    if (!writing_.valid()) return;
    for (Patience patience(seconds_to_write_); writing_.wait_for(Patience::kNap) != std::future_status::ready;) {
      if (!patience.runs_out()) continue;
      writing_ = {};
      fail("a save to ", folder_.checkpoints().path().string(), " has taken more than ", seconds_to_write_,
           " seconds (--stall-timeout)");
    }
    writing_.get();
  });
}

}  // namespace diptych
