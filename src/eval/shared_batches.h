#pragma once

#include "base/progress.h"
#include "data/loader.h"
#include "dist/group.h"

namespace diptych {

// Reads one sample, so that shards that cannot be read fail at the start, and not after an epoch. Returns its
// digest, which tells two streams apart where their addresses do not.
int64_t check_readable(const Source& source, LoaderOptions loader);

// Tensors with a row for each sample, or for each of its tokens. The first is of samples.
using Results = std::vector<at::Tensor>;

// Goes through a data set in rounds. In each, rank r gives the r-th of the next batches to `work`, so the batches are
// those that one rank would have. `work` returns tensors with the shapes of `empty`, but for their rows; `take` then
// gets those of all ranks, joined in the data's order. An error or a signal on any rank ends it on all.
void for_each_batch(const Group& group, const Source& source, LoaderOptions options, Progress progress,
                    const Results& empty, const std::function<Results(const Batch&)>& work,
                    const std::function<void(const Results&)>& take);

}  // namespace diptych
