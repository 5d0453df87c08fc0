#pragma once

#include "image/augment.h"

namespace diptych {

// timm's RandomErasing, for one image of the model's size. Later boxes lie over earlier ones.
std::vector<Erasure> random_erasures(const PreprocessConfig& model, const AugmentConfig& config, Random& random);

}  // namespace diptych
