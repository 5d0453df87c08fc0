#pragma once

#include "io/new_folder.h"
#include "models/classifier/classifier.h"
#include "models/clip/clip.h"

// A model's graphs, with the files that prepare their inputs, as Immich lays them out. The model must be in fp32 on the
// CPU, and not have run yet.
namespace diptych::onnx {

void write_folder(const Clip& model, const NewFolder& folder);
void write_folder(const Classifier& model, const NewFolder& folder);

}  // namespace diptych::onnx
