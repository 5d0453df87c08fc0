#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "kernels/tiles.h"

// What the tiles for AVX-512 share.
namespace diptych::kernels {

// The 32 bits at `from`, in every lane.
[[gnu::target("avx512f"), gnu::always_inline]] inline __m512i spread_word(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return _mm512_set1_epi32(word);
}

// At each step along the depth, a part of a tile fetches from `next` and moves it on.
struct Prefetch {
  const char* next;
  int64_t step;

  void fetch() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }
};

// Calls `multiply(first, rows, prefetch)` for the fewest parts of at most `most_rows`, from `first_row` on. The rows
// are shared evenly among the parts, and so is the fetching, of at most a cache line for each step of `step_bytes` in a
// row.
template <class T, class Sum, class Multiply>
void for_tile_parts(const TileOf<T, Sum>& t, int64_t first_row, int64_t most_rows, int64_t step_bytes,
                    const Multiply& multiply) {
  const int64_t parts = ceil_div(t.rows - first_row, most_rows), steps = t.depth * int64_t{sizeof(T)} / step_bytes;
  const int64_t fetched = std::min(ceil_div(step_bytes * kTileSide, parts), kDepthBytes);
  for (int64_t part = 0, row = first_row; part < parts; ++part) {
    const int64_t rows = ceil_div(t.rows - row, parts - part);
    multiply(row, rows, Prefetch{reinterpret_cast<const char*>(t.ahead) + part * steps * fetched, fetched});
    row += rows;
  }
}

}  // namespace diptych::kernels
