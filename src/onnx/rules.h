#pragma once

#include "onnx/trace.h"
#include "onnx/values.h"

namespace diptych::onnx {

// Adds the nodes that make the call's first result for a whole batch. Fails for an operator that has no rule.
Batched translate(const Call& call, Values& values);

}  // namespace diptych::onnx
