#pragma once

#include "train/options.h"

namespace diptych {

// Trains CLIP as `python -m open_clip_train.main` does. With no training data, evaluates once.
// It takes over the process's stop signals, and may fork, so it is for a program's main thread.
void train(const TrainOptions& options);

}  // namespace diptych
