#pragma once

#include "base/json.h"
#include "io/file.h"
#include "train/options.h"

// Which evaluation of a run is its best.
namespace diptych {

// The key that --keep-best names, or the default for "auto". Fails unless the run's evaluations will have it.
std::string choose_metric(const TrainOptions& options);

// Whether `metrics` has a better `key` than every line of `results`. So a resumed run needs no other record.
bool is_best(const Json& metrics, const std::string& key, const fs::path& results);

}  // namespace diptych
