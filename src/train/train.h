#pragma once

#include "train/options.h"

namespace diptych {

// Trains CLIP as `python -m open_clip_train.main` does. With no training data, evaluates once.
void train(TrainOptions options);

}  // namespace diptych
