#pragma once

#include "base/multiples.h"
#include "kernels/kernels.h"

// Matrix products in fp32. An element of a result is summed in one order whatever its place, so it does not depend on
// how the work is divided, or on which other rows there are.
namespace diptych::kernels {

// A product is computed in tiles of up to kTileRows by `panel_columns()`, which is two vectors. That makes 12
// accumulators, which with their operands fill the 16 registers of AVX2. With AVX-512 a tile spans two panels where it
// can.
constexpr int64_t kTileRows = 6;
int64_t panel_columns();
int64_t widest_tile();

using Factor = FactorOf<float>;

// A right factor [depth, columns] as panels [columns / panel_columns(), depth, panel_columns()], padded with zeros.
// One step of `b` is 1.
void pack_panels(Factor b, int64_t depth, int64_t columns, float* panels);
inline Factor in_panels(const float* panels, int64_t depth) { return {panels, panel_columns(), depth, true}; }

// A left factor [rows, depth] as strips [rows / kTileRows, depth, kTileRows], of which this writes the part from
// `first` to `end` of the depth. The row step of `a` is 1; for any other layout, packing gains nothing.
void pack_strips(Factor a, int64_t rows, int64_t depth, int64_t first, int64_t end, float* strips);
inline Factor in_strips(const float* strips, int64_t depth) { return {strips, depth, kTileRows, true}; }

// c = a * b + start. It is fastest with kBlockColumns columns, rounded up to the widest tile: kBlockDepth rows of b
// then fill half of the L2 cache, and stay there while every row of a passes.
constexpr int64_t kBlockColumns = 96;
constexpr int64_t kBlockDepth = 800;

// With fewer rows than this, `b` takes about as long to arrive from memory as to multiply by. If it is packed, it is
// then taken a tile's width at a time, while the next is fetched.
constexpr int64_t kFewRows = 128;

struct Product {
  int64_t rows, depth, columns;
  Factor a, b;
  Rows<const float> start;  // Null for zero. It may be c, or one row with a stride of 0.
  Rows<float> c;
};
void multiply(const Product& args);

inline bool is_streamed(const Product& p) { return p.b.packed && p.rows < kFewRows; }

// The columns that `multiply` takes at a time.
inline int64_t best_columns(const Product& p) {
  return is_streamed(p) ? widest_tile() : round_up(kBlockColumns, widest_tile());
}

}  // namespace diptych::kernels
