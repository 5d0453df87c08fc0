#pragma once

#include "nn/module.h"
#include "ops/autograd.h"

namespace diptych {

// `forward(inputs)`, keeping only the inputs for the backward pass, which runs it again. It may use no parameters but
// those of `module`, and must hold what else it uses. An input may be undefined.
at::Tensor recompute(const Module& module, const ops::Tensors& inputs,
                     std::function<at::Tensor(const ops::Tensors&)> forward);

// `compute()`, or in a pass that is being recomputed what it gave the first time. It is for small results whose making
// has side effects, as BatchNorm's statistics do.
ops::Tensors computed_once(const std::function<ops::Tensors()>& compute);

}  // namespace diptych
