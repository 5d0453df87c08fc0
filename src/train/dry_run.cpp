#include "train/dry_run.h"

#include <cmath>

#include "base/stopwatch.h"
#include "device/devices.h"
#include "io/memory.h"

namespace diptych {
namespace {

// The first step also waits for its memory, and is not timed.
constexpr int64_t kStepsTimed = 3;

// The loader alone is timed for this many samples of a rank, or for the steps above if those have more.
constexpr int64_t kSamplesRead = 1000;

std::string in_bytes(double bytes) {
  return bytes < 1e6   ? string_printf("%.3g kB", bytes / 1e3)
         : bytes < 1e9 ? string_printf("%.4g MB", bytes / 1e6)
                       : string_printf("%.4g GB", bytes / 1e9);
}

std::string in_time(double seconds) {
  if (seconds < 120) return string_printf("%.3g seconds", seconds);
  if (seconds < 2 * 3600) return string_printf("%.0f minutes", seconds / 60);
  return seconds < 48 * 3600 ? string_printf("%.1f hours", seconds / 3600)
                             : string_printf("%.1f days", seconds / (24 * 3600));
}

// Seconds for each step after the first, from the start of an epoch, or of as many as it takes.
double time_steps(RunState& run, int64_t steps, const std::function<void(const Feed::MicroBatches&)>& take) {
  const c10::Device device = run.task.parameters().runtime().device;
  const int64_t in_epoch = run.data.epoch.steps;
  Stopwatch watch;
  for (int64_t step = 0; step <= steps; ++step) {
    const RunPosition start{.epoch = step / in_epoch, .data = run.data.source.start(run.mesh.replicas.size())};
    if (step % in_epoch == 0)
      run.feed = std::make_unique<Feed>(run.mesh, run.data, start, std::min(in_epoch, steps + 1 - step));
    for (Feed::MicroBatches input; !input.is_last; take(input))
      input = run.feed->next([] { return false; }, Signals::kHeeded);
    if (step > 0) continue;
    synchronize(device);
    run.group.take_traffic();
    watch.restart();
  }
  synchronize(device);
  return watch.seconds() / static_cast<double>(steps);
}

std::string memory_lines(const RunState& run) {
  const c10::Device device = run.task.parameters().runtime().device;
  const int64_t on_device = device.is_cpu() ? 0 : memory_of(device).value_or(DeviceMemory()).peak;
  std::string lines;
  for (int64_t rank = 0;
       const std::vector<int64_t>& peaks : all_gather_numbers(run.group, {peak_memory(), on_device})) {
    lines += concat("Memory of rank ", rank++, ": ", peaks[0] / 1'000'000, " MB");
    if (!device.is_cpu())
      lines += concat(", and on its device ", peaks[1] > 0 ? concat(peaks[1] / 1'000'000, " MB") : "unknown");
    lines += "\n";
  }
  return lines;
}

std::string traffic_lines(const Traffic& traffic) {
  const auto in_a_step = [](const Sent& sent) {
    return string_printf("%.4g calls, %.5g MB\n", static_cast<double>(sent.calls) / kStepsTimed,
                         static_cast<double>(sent.bytes) / kStepsTimed / 1e6);
  };
  Sent all;
  std::string parts;
  for (const auto& [name, sent] : traffic) {
    all = {all.calls + sent.calls, all.bytes + sent.bytes};
    parts += concat("  ", name, ": ", in_a_step(sent));
  }
  return traffic.empty() ? "" : concat("Sent by rank 0 in a step: ", in_a_step(all), parts);
}

std::string disk_line(RunState& run, const RunOptions& options, bool keeps_best) {
  const SaveOptions& save = options.save;
  double bytes = 0;
  const int64_t copies = run.average ? 2 : 1;
  for (const Parameter* parameter : run.task.parameters().all()) {
    const int64_t moments = parameter->is_trained() ? run.updater.optimizer().moments() : 0;
    if (!parameter->is_in_base) bytes += 4 * static_cast<double>(parameter->size() * (copies + moments));
  }
  const int64_t epochs = (run.last_step + run.data.epoch.steps - 1) / run.data.epoch.steps;
  const int64_t numbered =
      save.frequency > 0 && !save.delete_previous ? (epochs + save.frequency - 1) / save.frequency : 1;
  const int64_t others = save.keeps_least ? 1 : 3;  // The latest, and perhaps the previous and one being written.
  int64_t files = options.keeps_logs() ? numbered + others + (keeps_best ? 1 : 0) : 0;
  if (save.step_folder) files += 1 + (save.step_interval > 0 ? run.schedule.total_steps / save.step_interval + 1 : 0);
  if (save.is_off()) files = 0;
  std::string line = concat("Disk: up to ", in_bytes(bytes * static_cast<double>(files)), ", in ",
                            counted(files, "checkpoint"), " of ", in_bytes(bytes), "\n");
  if (files > 0 && !run.task.parameters().is_divided())
    line += concat("Memory of rank 0 in a save: ", in_bytes(bytes), " more\n");
  return line;
}

}  // namespace

std::string dry_run(RunState& run, const RunOptions& options, bool keeps_best) {
  const int64_t samples = run.data.epoch.samples_per_step;
  const int64_t steps_to_read = std::min(kSamplesRead * run.mesh.replicas.size() / samples, run.data.epoch.steps - 1);
  const double reading =
      time_steps(run, std::max(kStepsTimed, steps_to_read), [](const Feed::MicroBatches& /*input*/) {});
  forget_peak_memory();
  const double training = time_steps(run, kStepsTimed, [&](const Feed::MicroBatches& input) {
    if (input.is_first) run.start_step();
    const StepOutput output = run.task.forward_backward(input.batches, run.updater.loss_scale());
    if (input.is_last) run.update(output, run.schedule.at(run.scheduler_step()));
  });
  const Traffic traffic = run.group.take_traffic();
  const int64_t steps_left = std::max<int64_t>(0, run.last_step - run.step());
  return concat("A step: ", samples, " samples, as ", counted(run.mesh.replicas.size(), "replica"), " x --accum-freq ",
                run.data.options.accum_freq, " x --batch-size ", run.data.feeding.loader.batch_size, "\n",
                memory_lines(run), traffic_lines(traffic),
                string_printf("Speed: %.2f samples/s\n", static_cast<double>(samples) / training),
                string_printf("The loader alone: %.0f samples/s, %.1f times that\n",
                              static_cast<double>(samples) / reading, training / reading),
                "Time: ", in_time(training * static_cast<double>(steps_left)), " for ", counted(steps_left, "step"),
                ", without evaluations and saves\n", disk_line(run, options, keeps_best));
}

}  // namespace diptych
