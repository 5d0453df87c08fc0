// The tiles for AVX512-BF16 and AVX512-VNNI. Unlike oneDNN's they fetch the next panel as they go, which counts most
// when a lone image streams all weights from memory. Highway has the bf16 product only in a target of its own.
#include "kernels/tiles.h"

#ifdef __x86_64__
#include <array>

#include "kernels/avx512_tile_parts.h"

#define DIPTYCH_AVX512 gnu::target("avx512f,avx512vnni,avx512bf16")

namespace diptych::kernels {
namespace {

// 24 accumulators, 4 vectors of b and one of a, of the 32 registers.
constexpr int kZmmRows = 6, kZmmColumns = kTileSide / kTileStep;

// NOLINTBEGIN(portability-simd-intrinsics,modernize-avoid-c-arrays): std::array would drop a vector's attributes.
template <class T>
[[DIPTYCH_AVX512, gnu::always_inline]] inline __m512i add_dot_products(__m512i sum, __m512i a, __m512i b) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return _mm512_castps_si512(
        _mm512_dpbf16_ps(_mm512_castsi512_ps(sum), reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b)));
  } else {
    return _mm512_dpbusd_epi32(sum, a, b);
  }
}

// kRows rows from `row` on.
template <class T, class Sum, int kRows, int kVectors>
[[DIPTYCH_AVX512]] void multiply_zmm_rows(const TileOf<T, Sum>& t, int64_t row, Prefetch ahead) {
  constexpr int64_t kPerWord = sizeof(int32_t) / sizeof(T);
  const Rows<const T> a = t.a.from(row);
  const Rows<Sum> c = t.c.from(row);
  __m512i sums[kRows * kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i)
    sums[i] = t.accumulate ? _mm512_loadu_si512(c[i / kVectors] + i % kVectors * kTileStep) : _mm512_setzero_si512();

  const T* b = t.b;
  for (int64_t k = 0, depth = t.depth; k < depth; k += kPerWord, b += kPerWord * kTileSide) {
    ahead.fetch();
    __m512i right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) right[j] = _mm512_loadu_si512(b + j * kPerWord * kTileStep);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const __m512i left = spread_word(a[i] + k);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        sums[i * kVectors + j] = add_dot_products<T>(sums[i * kVectors + j], left, right[j]);
    }
  }

#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) _mm512_storeu_si512(c[i / kVectors] + i % kVectors * kTileStep, sums[i]);
}
// NOLINTEND(portability-simd-intrinsics,modernize-avoid-c-arrays)

template <int kVectors, class T, class Sum>
void multiply_zmm_tile(const TileOf<T, Sum>& t) {
  static constexpr std::array kByRows{multiply_zmm_rows<T, Sum, 1, kVectors>, multiply_zmm_rows<T, Sum, 2, kVectors>,
                                      multiply_zmm_rows<T, Sum, 3, kVectors>, multiply_zmm_rows<T, Sum, 4, kVectors>,
                                      multiply_zmm_rows<T, Sum, 5, kVectors>, multiply_zmm_rows<T, Sum, 6, kVectors>};
  for_tile_parts(t, /*first_row=*/0, kZmmRows, /*step_bytes=*/4,
                 [&](int64_t first, int64_t rows, Prefetch ahead) { kByRows[rows - 1](t, first, ahead); });
}

}  // namespace

TileKernels avx512_tiles() {
  return {.bf16 =
              [](const Bf16Tile& tile) {
                static constexpr std::array kByColumns{
                    multiply_zmm_tile<1, Bf16, float>, multiply_zmm_tile<2, Bf16, float>,
                    multiply_zmm_tile<3, Bf16, float>, multiply_zmm_tile<kZmmColumns, Bf16, float>};
                kByColumns[tile.columns / kTileStep - 1](tile);
              },
          .integers = multiply_zmm_tile<kZmmColumns, int8_t, int32_t>};
}

}  // namespace diptych::kernels

#undef DIPTYCH_AVX512
#else
diptych::kernels::TileKernels diptych::kernels::avx512_tiles() { return {}; }
#endif
