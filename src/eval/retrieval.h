#pragma once

#include "dist/group.h"
#include "models/clip/clip.h"

namespace diptych {

// open_clip's validation: ranks and recalls in both directions, then `clip_val_loss`, `epoch` and `num_samples`.
// Rows with the same image file count as one image with several captions, of which the best-ranked one counts.
// `expected` is the number of samples, for showing progress; 0 if unknown.
Json evaluate_retrieval(const Clip& model, const Source& pairs, const LoaderOptions& loader, int64_t epoch,
                        int64_t expected, const Group& group);

}  // namespace diptych
