#pragma once

#include "api/inference.h"

namespace diptych {

// Gives the result to `report` on the first rank.
void evaluate(const Group& group, const InferenceOptions& options, const EvalSets& sets, const std::string& backend,
              const std::function<void(const Json&)>& report);

}  // namespace diptych
