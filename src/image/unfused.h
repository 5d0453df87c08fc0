#pragma once

// Pillow truncates its results, so the rounding that a fused multiply-add leaves out would change pixels. This turns
// fusing off for the rest of the source file, and so comes before its other includes.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif
