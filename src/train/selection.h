#pragma once

#include "train/checkpoints/best.h"
#include "train/checkpoints/saver.h"
#include "train/run_state.h"

namespace diptych {

// Evaluates a run's model, and keeps the best that it has seen as best.pt. Every rank calls it alike.
class Selection {
 public:
  // The weights that the run began with, for blends. Not a collective.
  using StartingWeights = std::function<Snapshot()>;

  Selection(RunState& run, Saver& saver, const RunFolder& folder, Criterion criterion, StartingWeights start)
      : run_(run), saver_(saver), folder_(folder), criterion_(std::move(criterion)), start_(std::move(start)) {}

  // The metrics of the model, or of the average of its weights. At the end of the run it tries the blends too.
  Json evaluate();

  // Logs how best.pt compares with the start.
  void conclude() const;

 private:
  Json try_model(double blend);
  void try_blends();

  RunState& run_;
  Saver& saver_;
  const RunFolder& folder_;
  Criterion criterion_;
  StartingWeights start_;
};

}  // namespace diptych
