#pragma once

#include "train/recovery.h"
#include "train/reporter.h"
#include "train/selection.h"

namespace diptych {

// The training loop: steps, then a save and an evaluation after each epoch.
class Trainer {
 public:
  Trainer(RunState& run, Saver& saver, RunFolder& folder, Reporter& reporter, Selection selection)
      : run_(run), saver_(saver), folder_(folder), reporter_(reporter), selection_(std::move(selection)) {}

  void run(bool evaluate_first) {
    recovery_.guard([&] { train_all(evaluate_first); });
  }

 private:
  void train_all(bool evaluate_first);
  void train_epoch();
  StepReport train_step();
  void save_and_evaluate();
  void evaluate();

  RunState& run_;
  Saver& saver_;
  RunFolder& folder_;
  Reporter& reporter_;
  Selection selection_;
  Recovery recovery_{run_, saver_, folder_};
};

}  // namespace diptych
