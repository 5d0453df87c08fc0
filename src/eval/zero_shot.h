#pragma once

#include "dist/group.h"
#include "eval/class_sets.h"
#include "models/clip/clip.h"

namespace diptych {

// [classes, embed_dim]: for each class, the mean embedding of its prompts, at unit length.
at::Tensor build_classifier(const Clip& model, const Prompts& prompts, const Group& group = {});

struct Accuracy {
  double top1;
  double top5;
};

Accuracy zero_shot_accuracy(const Clip& model, const at::Tensor& classifier, const Source& images,
                            const LoaderOptions& loader, const Group& group);

}  // namespace diptych
