#pragma once

#include <set>

#include "dist/agreement.h"
#include "train/reporter.h"

namespace diptych {

struct TrainingData {
  const Source& source;
  LoaderOptions loader;
  EpochShape epoch;
};

// This rank's batches for the rest of an epoch. Before each step the ranks exchange a few numbers, and that is where
// they agree to stop: for a signal, for an error of any one's data, or for too many bad samples.
class Feed {
 public:
  struct Step {
    std::vector<Batch> batches;
    RunPosition after;  // Once it has been taken.
    bool save_first = false;
  };

  Feed(const Group& group, const TrainingData& data, const TrainOptions& options, const RunPosition& start,
       int64_t steps);

  // `wants_save` is asked on every rank, and may fail. Throws Stopped or AgreedError on all of them.
  Step next(const std::function<bool()>& wants_save, Signals signals);

 private:
  std::vector<Batch> fetch(Signals signals);
  std::string name_faults(const std::vector<Batch>& batches);
  void check_budget(const std::string& last_fault) const;

  Group group_;
  const TrainOptions& options_;
  EpochShape epoch_;
  RunPosition position_;
  Loader loader_;
  std::set<std::string> named_;  // A lost shard is the fault of many samples.
};

}  // namespace diptych
