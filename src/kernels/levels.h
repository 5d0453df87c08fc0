#pragma once

#include "kernels/rows.h"

namespace diptych::kernels {

// Seven bits a value let AVX2 add four products in 16 bits without saturating.
constexpr int32_t kLargestLevel = 63;
constexpr int32_t kLevelOffset = 64;  // Makes the left factor unsigned, as the instructions want.

// How many levels stand for `depth` values.
int64_t levels_for(int64_t depth);

// Rotates the first of `rows` by a fixed orthogonal matrix, which leaves products as they are but spreads an outlier
// over many values, and then rounds it to levels. Writes each level + offset, and returns a level's size.
float quantize(const InputRows& rows, int64_t depth, int32_t offset, int8_t* levels);

// A row of a left factor is its levels with kLevelOffset, and then a cache line that starts with a level's size.
inline int64_t left_row_bytes(int64_t depth) { return levels_for(depth) + 64; }
void quantize_left_row(const InputRows& rows, int64_t depth, int8_t* to);

// What turns the sums of such rows with the levels of a right factor back into values, for each of its columns.
struct ColumnScales {
  const float* scales;    // The size of a level.
  const int32_t* excess;  // What kLevelOffset adds to each sum.
};

// In place. `columns` is a multiple of kTileSide, and `a` are the rows of the left factor.
struct Dequantization {
  int64_t rows, depth, columns;
  Rows<const int8_t> a;
  ColumnScales b;
  Rows<int32_t> sums;
};
Rows<float> dequantize(const Dequantization& args);

}  // namespace diptych::kernels
