#include "train/batch_size.h"

#include "device/devices.h"
#include "io/memory.h"

namespace diptych {
namespace {

// The rest is for fragmentation, the loss of the global batch, and whatever else starts on the machine.
constexpr double kShareToFill = 0.8;

// Growth by less than this says more about the allocator than about a sample.
constexpr int64_t kTellingGrowth = 256 << 20;

// With fewer micro-batches for each stage, a pipeline would be idle for over a fifth of a step.
constexpr int64_t kMicroBatchesPerStage = 4;

// What a CPU run will also hold: the pixels of this step and the next, and on rank 0 the copy that is being saved.
int64_t reserved_on_cpu(RunState& run, int64_t samples_per_replica) {
  const ParameterStore& store = run.task.parameters();
  const Size image = run.data.feeding.loader.preprocess.size;
  const int64_t pixels =
      run.data.feeding.batches_at_once > 1 ? 2 * samples_per_replica * image.height * image.width * 3 : 0;
  return pixels +
         (run.group.is_rank0() && !store.is_divided() ? 3 * static_cast<int64_t>(store.flat_values().nbytes()) : 0);
}

DeviceMemory measure(RunState& run, int64_t samples_per_replica) {
  const c10::Device device = run.task.parameters().runtime().device;
  if (device.is_cpu()) {
    const int64_t neighbours = ranks_sharing(run.group, "memory");
    const int64_t left = std::min(available_memory() / neighbours, memory_left_by_ulimit());
    return {peak_memory(), left - reserved_on_cpu(run, samples_per_replica)};
  }
  synchronize(device);
  DeviceMemory memory{};
  together(run.group, [&] {
    const std::optional<DeviceMemory> found = memory_of(device);
    if (!found)
      fail("--batch-size auto needs the free memory of ", device, ", which its library does not tell. Give a number.");
    memory = *found;
  });
  return memory;
}

void try_size(RunState& run, int64_t size) {
  const std::vector batches(run.data.feeding.batches_at_once, blank_batch(run.data.feeding.loader, size));
  run.start_step();
  for (int64_t done = 0; done < run.data.options.accum_freq; done += std::ssize(batches))
    run.task.forward_backward(batches, run.updater.loss_scale());
}

}  // namespace

std::vector<int64_t> possible_batch_sizes(const TrainOptions& options, int64_t replicas) {
  if (!options.optimizer.global_batch) fail_usage("--batch-size auto needs --global-batch-size");
  const int64_t whole = *options.optimizer.global_batch,
                unit = options.classify.mixup ? options.classify.mixup_group : 1;
  if (whole % (replicas * unit) != 0) {
    fail_usage("--global-batch-size ", whole, " does not divide among ", counted(replicas, "replica"),
               unit > 1 ? concat(" in mixup's groups of ", unit) : "");
  }
  const int64_t own = whole / replicas, stages = options.parallel.stages;
  std::vector<int64_t> sizes{unit};
  for (int64_t size = 2 * unit; size <= (stages > 1 ? own / (kMicroBatchesPerStage * stages) : own); size += unit) {
    if (own % size == 0) sizes.push_back(size);
  }
  return sizes;
}

int64_t largest_batch_that_fits(RunState& run, const std::vector<int64_t>& sizes, int64_t samples_per_replica) {
  forget_peak_memory();
  const int64_t at_rest = measure(run, samples_per_replica).peak;
  int64_t fits = 0, last_peak = at_rest;
  for (int64_t size = sizes[0]; size <= sizes.back(); size *= 2) {
    together(run.group, [] {}, Signals::kHeeded);
    try_size(run, size);
    const auto [peak, left, total] = measure(run, samples_per_replica);
    const int64_t growth = peak - std::exchange(last_peak, peak);
    const bool is_known = size > sizes[0] && growth > kTellingGrowth;
    const int64_t per_sample = std::max<int64_t>(1, is_known ? 2 * growth / size : (peak - at_rest) / size);
    const int64_t own = size + static_cast<int64_t>(kShareToFill * static_cast<double>(left)) / per_sample;
    fits = std::ranges::min(all_gather_numbers(run.group, {own}))[0];
    if (fits < 2 * size || !all_reduce_or(run.group, !is_known)) break;
  }
  return *std::prev(std::upper_bound(sizes.begin() + 1, sizes.end(), fits));
}

}  // namespace diptych
