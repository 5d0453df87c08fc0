#pragma once

#include "base/multiples.h"
#include "kernels/rows.h"

namespace diptych::kernels {

// The innermost step of a product in bf16 or int8, in the layout that matrix units take. Only this step differs between
// processors, so all that surrounds it is the same code everywhere.
constexpr int64_t kTileSide = 64;    // Four of AMX's tiles, or four AVX-512 vectors.
constexpr int64_t kTileStep = 16;    // One of either.
constexpr int64_t kDepthBytes = 64;  // A row of an AMX tile.

template <class T>
constexpr int64_t kDepthStep = kDepthBytes / sizeof(T);

// c = a * b, or c += a * b. Each sum takes its terms in one order, whatever its place in the tile.
template <class T, class Sum>
struct TileOf {
  int64_t rows;     // At most kTileSide.
  int64_t depth;    // A multiple of kDepthStep.
  int64_t columns;  // A multiple of kTileStep up to kTileSide, and for integers kTileSide.
  Rows<const T> a;  // Integers are from 0 to 127.
  const T* b;       // A panel [depth / n, kTileSide, n], where n values fill 32 bits. Integers are within 63 of 0.
  bool accumulate;
  Rows<Sum> c;
  const T* ahead;          // kTileSide * depth values from here may be fetched for a later tile.
  bool repeats_a = false;  // This thread's last tile had the same `a`, rows and depth.
};
using Bf16Tile = TileOf<Bf16, float>;
using IntegerTile = TileOf<int8_t, int32_t>;

// For processors without matrix units. The first widens its factors, and so is a little slower than fp32.
void multiply_bf16_tile(const Bf16Tile& tile);
void multiply_integer_tile(const IntegerTile& tile);

struct TileKernels {
  void (*bf16)(const Bf16Tile&) = multiply_bf16_tile;
  void (*integers)(const IntegerTile&) = multiply_integer_tile;
  void (*release)() = [] {};  // A thread calls this after its tiles, before other code may use the units.
};

// Each only for a processor that has its instructions: AVX512-BF16, and AVX512-VNNI.
TileKernels avx512_tiles();

// For AVX512-VNNI too. It uses pipes that only add, which AMD's processors have and Intel's do not.
void multiply_zen_tile(const IntegerTile& tile);

// A right factor [depth, columns] as panels, one after another, padded with zeros in both directions. One step of `b`
// is 1.
void pack_panels(FactorOf<Bf16> b, int64_t depth, int64_t columns, Bf16* panels);

template <class T>
FactorOf<T> in_tile_panels(const T* panels, int64_t depth) {
  return {panels, kTileSide, round_up(depth, kDepthStep<T>), true};
}

// A left factor [rows, depth] as rows, with zeros up to a multiple of kDepthStep. One step of `a` is 1.
void pack_rows(FactorOf<Bf16> a, int64_t rows, int64_t depth, Rows<Bf16> to);

}  // namespace diptych::kernels
