#pragma once

#include "dist/group.h"
#include "eval/class_sets.h"
#include "models/clip/clip.h"

namespace diptych {

// `build_classifier`, kept in the user's cache folder under a hash of all that decides it. A cache that cannot be read
// or written costs a warning and time, and never changes the result. docs/formats.md describes the files.
at::Tensor cached_classifier(const Clip& model, const Prompts& prompts, const Group& group);

}  // namespace diptych
