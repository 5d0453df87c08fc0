#pragma once

#include <functional>

#include "kernels/levels.h"
#include "kernels/tiles.h"

namespace diptych::kernels {

// Matrix products in bf16 and int8, made of tiles. An element of a result is summed in one order whatever its place, so
// it does not depend on how the work is divided, or on which other rows there are.
template <class T>
struct TiledProduct {
  int64_t rows, depth, columns;
  FactorOf<T> a;  // One step of each is 1. Integers are the rows of levels.h.
  FactorOf<T>
      b;  // Unless it is in panels already, as integers are, each part is packed in the cache just before its use.
};

// Gets each strip of the result once, in fp32, while it is in the cache, and must store it. A strip starts at a
// multiple of kTileSide in both directions, and has at most so many rows.
using Epilogue = std::function<void(const ResultBlock& strip, Rows<const float> sums)>;

// The columns that a thread takes at a time, for a product of this depth with many rows.
int64_t block_columns(int64_t depth_bytes);

// Computes `part` of the result, which starts where a strip may.
void multiply(const TiledProduct<Bf16>& p, const ResultBlock& part, const TileKernels& tiles, const Epilogue& epilogue);
void multiply(const TiledProduct<int8_t>& p, ColumnScales scales, const ResultBlock& part, const TileKernels& tiles,
              const Epilogue& epilogue);

}  // namespace diptych::kernels
