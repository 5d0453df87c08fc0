#pragma once

namespace diptych::bench {

// Keeps this core's widest FMA units busy for about a fifth of a second, and returns the operations done.
double saturate_fma_units();

}  // namespace diptych::bench
