#pragma once

#include "dist/group.h"
#include "models/clip/clip.h"
#include "train/probe/discriminant.h"

namespace diptych {

// CLIP's zero-shot classifier, on the features of its image tower's trunk.
struct ZeroShotHead {
  // It divides by the mean length of the pictures' embeddings and not by each one's own, which changes no ranking.
  LinearHead head;
  at::Tensor guesses;  // For each picture.
};

// Of ImageNet's templates, as many as take a small part of the time of embedding the `pictures`.
std::vector<std::string> quick_templates(int64_t classes, int64_t pictures);

// `texts` are the classes' embeddings, and `features` those of the pictures, on the CPU.
ZeroShotHead zero_shot_head(const Clip& model, const at::Tensor& texts, const at::Tensor& features);

}  // namespace diptych
