#pragma once

#include "nn/store.h"

namespace diptych {

// The norm of a tensor's weights counts for no more than this.
inline constexpr double kLambNormCap = 65535;

// What LAMB multiplies the direction of each of `parameters` by: the norm of its weights over that of its direction,
// or 1 if either is 0. The directions are in the place of the gradients. A collective if the store is divided.
at::Tensor trust_ratios(const std::vector<Parameter*>& parameters, ParameterStore& store);

}  // namespace diptych
