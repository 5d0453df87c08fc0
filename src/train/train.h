#pragma once

#include "base/json.h"
#include "train/options.h"

namespace diptych {

using Report = std::function<void(const Json& metrics)>;

// Trains CLIP as `python -m open_clip_train.main` does, or a classifier. With no training data it evaluates once, and
// rank 0 gives `report` the result. It takes over the process's stop signals, and may fork, so it is for a program's
// main thread.
void train(const TrainOptions& options, const Report& report = nullptr);

}  // namespace diptych
