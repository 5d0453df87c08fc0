#pragma once

#include "train/checkpoints/checkpoint.h"

namespace diptych {

// The chance of at least `wins` heads in `wins + losses` tosses of a coin.
double sign_test(int64_t wins, int64_t losses);

// Two lines on how the `best` of `candidates` models compares with the start. None if the score lacks either's
// outcomes.
Strings verdict_on(const Score& best, int64_t candidates);

}  // namespace diptych
