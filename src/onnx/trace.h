#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>

namespace diptych::onnx {

// One call of an ATen operator, with its arguments in the order of its schema.
struct Call {
  std::string name;  // Without `aten::`.
  std::vector<c10::IValue> inputs, outputs;
};

// The operators that `work` calls itself, while the fused ones take their plain forms.
std::vector<Call> trace(const std::function<void()>& work);

}  // namespace diptych::onnx
