#pragma once

#include "data/loader.h"
#include "dist/group.h"

namespace diptych {

// Reads one sample, so that shards that cannot be read fail at the start, and not after an epoch. Returns its
// digest, which tells two streams apart where their addresses do not.
int64_t check_readable(const Source& source, LoaderOptions loader);

// Goes through a data set in rounds. In each, rank r gives the r-th of the next batches to `work`, so the batches are
// those that one rank would have. `work` returns tensors with the shapes of `empty`, but for their rows; `take` then
// gets those of all ranks, joined in the data's order. An error or a signal on any rank ends it on all.
void for_each_batch(const Group& group, const Source& source, LoaderOptions options,
                    const std::vector<at::Tensor>& empty,
                    const std::function<std::vector<at::Tensor>(const Batch&)>& work,
                    const std::function<void(const std::vector<at::Tensor>&)>& take);

}  // namespace diptych
