#pragma once

#include "dist/group.h"
#include "nn/store.h"

namespace diptych {

// The norm of a tensor's weights counts for no more than this.
inline constexpr double kLambNormCap = 65535;

// What LAMB multiplies the direction of each of `parameters` by: the norm of its weights over that of its direction,
// or 1 if either is 0. Each of `owners` gives its slice of the flat buffers, and gets what one rank alone would.
at::Tensor trust_ratios(const std::vector<Parameter*>& parameters, const at::Tensor& weights,
                        const at::Tensor& directions, const Group& owners);

}  // namespace diptych
