#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// SiLU(gate) * x, for two tensors of one shape and type.
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& x);

// dgate and dx.
std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& dy, const at::Tensor& gate, const at::Tensor& x);

namespace plain {

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& x);
std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& dy, const at::Tensor& gate, const at::Tensor& x);

}  // namespace plain
}  // namespace diptych::ops
