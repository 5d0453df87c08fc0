#include "train/checkpoints/saver.h"

#include <thread>

#include "base/log.h"
#include "base/patience.h"
#include "dist/agreement.h"
#include "formats/tensor_file.h"
#include "pretrained/origin.h"

namespace diptych {
namespace {

// A sync shows no progress, and a short --stall-timeout must not cost a save that is only slow.
constexpr double kLeastSecondsToWrite = 600;

// `<folder>/step_N/checkpoint.pt` for each of these N: checkpoints by step, outside the run's folder.
void save_step_folders(const fs::path& folder, const std::vector<int64_t>& numbers, const Value& checkpoint) {
  const auto file = [&](int64_t number) { return folder / concat("step_", number) / kStepFile; };
  for (const int64_t number : numbers) {
    make_directories(file(number).parent_path());
    if (number == numbers[0]) {
      write_torch_file(file(number), checkpoint);
    } else {
      duplicate_file(file(numbers[0]), file(number));
    }
    log::info("Saved ", file(number).parent_path().string());
  }
}

}  // namespace

Saver::Saver(Group group, const RunFolder& folder, const RunOptions& options, int64_t device_iterations,
             double stall_seconds, MakeCheckpoint make)
    : group_(std::move(group)),
      folder_(folder),
      options_(options.save),
      device_iterations_(device_iterations),
      keeps_logs_(options.keeps_logs() && !options_.is_off()),
      seconds_to_write_(std::max(stall_seconds, kLeastSecondsToWrite)),
      make_(std::move(make)) {}

Saver::Request Saver::for_epoch(int64_t step, int64_t epoch, bool is_last) const {
  const bool has_latest = all_reduce_or(group_, folder_.is_kept() && fs::exists(folder_.checkpoints().latest()));
  Request request{.step = step, .latest = options_.most_recent || has_latest || latest_step_};
  if (is_last || (options_.frequency > 0 && epoch % options_.frequency == 0)) request.numbered = epoch;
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

void Saver::save(Request request) {
  if (!keeps_logs_) {
    request.latest = request.best = false;
    request.numbered.reset();
  }
  const bool is_for_run = request.latest || request.numbered;
  if (!is_for_run && !request.best && request.step_folders.empty()) return;
  wait();
  Value checkpoint = make_(request.in_background);
  if (request.latest) latest_step_ = request.step;
  if (is_for_run) {
    saved_step_ = request.step;
    since_saved_.restart();
  }
  if (group_.is_rank0()) {
    since_write_began_.restart();
    const bool deletes = options_.delete_previous && !request.keeps_others;
    std::packaged_task<void()> write([request, deletes, files = folder_.checkpoints(),
                                      steps = options_.step_folder.value_or(""),
                                      held = std::move(checkpoint)]() mutable {
      const Value written = std::exchange(held, {});
      save_step_folders(steps, request.step_folders, written);
      // The latest first: a script that finds none there would start the run again.
      if (request.latest) files.save_latest(written);
      if (request.numbered) files.save_numbered(*request.numbered, written, deletes);
      if (request.best) files.save_best(written);
    });
    writing_ = write.get_future();
    // Detached, since a hung disk must not keep the process from ending.
    std::thread([write = std::move(write), hold = group_.put_off_exit()]() mutable { write(); }).detach();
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
