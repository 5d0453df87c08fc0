#pragma once

#include "dist/group.h"
#include "eval/class_sets.h"
#include "models/clip/clip.h"
#include "report/findings.h"

namespace diptych {

// Names the arithmetic in the keys of caches. With int8, the type of the activations depends on the processor.
std::string precision_in_keys(const Runtime& runtime);

// [classes, embed_dim]: for each class, the mean embedding of its prompts, at unit length.
at::Tensor build_classifier(const Clip& model, const Prompts& prompts, const Group& group = {});

// `build_classifier`, kept in the user's cache folder under a hash of all that decides it. A cache that cannot be read
// or written costs a warning and time, and never changes the result. docs/formats.md describes the files.
at::Tensor cached_classifier(const Clip& model, const Prompts& prompts, const Group& group);

// For each image, how many classes come before its own. `predictions` may be null.
std::vector<int64_t> zero_shot_ranks(const Clip& model, const at::Tensor& classifier, const Source& images,
                                     const LoaderOptions& loader, const Group& group, report::Predictions* predictions);

}  // namespace diptych
