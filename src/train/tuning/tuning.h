#pragma once

#include "base/json.h"
#include "base/strings.h"
#include "optim/rule.h"

namespace diptych {

// Options for fine-tuning that decide the course of a run. Checkpoints record them, and a resume keeps them.
struct Tuning {
  double val_fraction = 0;
  bool masks_duplicates = false;
  std::vector<double> blends;
  double image_layer_decay = 1, text_layer_decay = 1;
  Strings wd_exclude;
  bool averages = false;
  AverageRule average;

  // Those that are not at their defaults, each under the name of its flag in params.txt.
  Json changed() const;
  static Tuning from(const Json& changed);
};

}  // namespace diptych
