#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "formats/onnx.h"

namespace diptych::onnx {

// The graph of `forward`, for any batch size. It runs once, on `example`, which is a batch of one, and must decide
// nothing by that tensor's values.
Graph convert(const std::function<at::Tensor(const at::Tensor&)>& forward, const at::Tensor& example,
              const std::string& input_name, const std::string& output_name);

}  // namespace diptych::onnx
