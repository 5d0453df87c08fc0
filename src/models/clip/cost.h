#pragma once

#include "models/clip/description.h"

namespace diptych {

// The size of a model as papers and open_clip state it: a forward pass over every token of one image and of one full
// context, with two operations for each multiply-add of a matrix product. diptych performs fewer.
struct ModelCost {
  int64_t image_parameters = 0;
  int64_t text_parameters = 0;  // With the logit scale, and CoCa's decoder.
  double image_operations = 0;
  double text_operations = 0;
};

ModelCost cost_of(const ModelDescription& description);

}  // namespace diptych
