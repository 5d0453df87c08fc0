#pragma once

#include "nn/parameter.h"

// timm's Muon, which steps along a matrix's momentum made nearly orthogonal.
namespace diptych {

constexpr int64_t kMuonIterations = 5;

// Others are left to AdamW: vectors, depthwise filters, and matrices that are tiny or very long.
bool suits_muon(const Parameter& parameter);

// The direction for `momentum`, a matrix, scaled to the size of AdamW's. Its products are in `type`.
at::Tensor muon_direction(const at::Tensor& momentum, double eps, at::ScalarType type);

}  // namespace diptych
