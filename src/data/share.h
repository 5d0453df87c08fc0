#pragma once

#include "data/source.h"

namespace diptych {

// One reader's part of a stream that several follow: they take `run` samples each, in turn.
struct Share {
  int64_t index = 0;
  int64_t readers = 1;
  int64_t run = 1;
};

// At the end of a run, the position is that of the whole round, and so the same for every reader.
std::unique_ptr<SampleStream> take_share(std::unique_ptr<SampleStream> stream, const Share& share);

}  // namespace diptych
