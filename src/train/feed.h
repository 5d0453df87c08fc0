#pragma once

#include <set>

#include "dist/agreement.h"
#include "dist/mesh.h"
#include "train/checkpoints/checkpoint.h"
#include "train/task.h"

namespace diptych {

// The size of an epoch and of the run. A step here is one update. The scheduler, the flags and the logs count each
// --device-iterations of them as one.
struct EpochShape {
  int64_t steps = 0;
  int64_t samples_per_step = 0;
  int64_t ranks = 1;
  int64_t samples = 0;  // As the log shows it: with any that do not fill a step.
  int64_t steps_in_run = 0;
  int64_t device_iterations = 1;

  int64_t scheduler_steps(int64_t count) const { return count / device_iterations; }
};

struct FeedOptions {
  AugmentConfig augment;
  int64_t seed = 0;
  int64_t accum_freq = 1;
  double max_bad_fraction = 0;
  int64_t loader_version = kLoaderVersion;

  // Agree on each step during the one before it, so that no rank's host waits for another. A signal then takes a step
  // longer, which is too long on a CPU.
  bool looks_ahead = false;
};

struct TrainingData {
  const Source& source;
  FeedOptions options;
  Feeding feeding;
  EpochShape epoch;
  Fingerprint fingerprint;
};

// Black images, the longest captions and the first class: a batch that takes as much memory as any of its size.
Batch blank_batch(const LoaderOptions& loader, int64_t size);

// This rank's batches for the rest of an epoch. Before each step, or each micro-batch, the ranks exchange a few
// numbers, and that is where they agree to stop: for a signal, for an error of any one's data, or for too many bad
// samples. Only the first stage of a pipeline reads; the others get its captions and labels.
class Feed {
 public:
  // As many of a step's micro-batches as the task takes at once.
  struct MicroBatches {
    std::vector<Batch> batches;
    bool is_first = false;
    bool is_last = false;
    RunPosition after;  // Of the last: once the step has been taken.
    bool save_first = false;
  };

  Feed(const Mesh& mesh, const TrainingData& data, const RunPosition& start, int64_t steps);

  // `wants_save` is asked on every rank, and may fail. Throws Stopped or AgreedError on all of them.
  MicroBatches next(const std::function<bool()>& wants_save, Signals signals);

 private:
  struct Proposal {
    std::vector<Batch> batches;
    std::function<std::vector<std::vector<int64_t>>()> agreed;  // Waits for every rank's numbers.
    std::function<std::vector<int64_t>()> passed_down;          // Empty without a pipeline.
  };
  Proposal propose(const std::function<bool()>& wants_save, Signals signals);
  std::vector<Batch> fetch(Signals signals);
  void take_step(const std::vector<std::vector<int64_t>>& ranks);
  std::string name_faults(const std::vector<Batch>& batches);
  void check_budget(const std::string& last_fault) const;

  Mesh mesh_;
  Group group_;  // All ranks.
  const TrainingData& data_;
  int64_t batches_given_ = 0, batches_in_all_;
  RunPosition position_;
  std::unique_ptr<Loader> loader_;
  Batch blank_;  // For a rank that has no loader.
  std::optional<Proposal> ahead_;
  std::set<std::string> named_;  // A lost shard is the fault of many samples.
};

}  // namespace diptych
