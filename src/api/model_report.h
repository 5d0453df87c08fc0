#pragma once

#include <ostream>

#include "api/inference.h"

// What `diptych models` prints.
namespace diptych {

void print_catalogue(std::ostream& out);
void print_model(std::ostream& out, const ModelRequest& request);

// Times one training step, operator by operator, on random weights, pixels and captions of a usual length.
void print_profile(std::ostream& out, const InferenceOptions& options);

}  // namespace diptych
