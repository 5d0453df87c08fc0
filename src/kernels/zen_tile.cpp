// The integer tile for AMD's processors with AVX-512. Two of their four vector pipes multiply and all four add, so a
// third more gets done when some products become additions. Winograd's inner product (1968) does that:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The second term is the same along a row of the result, and the third along a column. Levels have seven bits, so the
// sums fit in bytes, and the integers that come out are those of every other tile.
#include "kernels/tiles.h"

#ifdef __x86_64__
#include <array>

#include "kernels/avx512_tile_parts.h"
#include "kernels/levels.h"
#include "kernels/scratch.h"

#define DIPTYCH_ZEN gnu::target("avx512f,avx512bw,avx512vnni")

// NOLINTBEGIN(portability-simd-intrinsics,modernize-avoid-c-arrays): std::array would drop a vector's attributes.
namespace diptych::kernels {
namespace {

// 20 accumulators, 8 vectors of b, 2 of a and 2 sums fill the 32 registers.
constexpr int kZenRows = 5, kZenVectors = kTileSide / kTileStep;

// A row takes two additions and a product by Winograd's form, and two products otherwise. Three rows in five make 7
// products in 13 instructions, which keeps both kinds of pipe busy.
constexpr int winograd_rows(int rows) { return (3 * rows + 4) / 5; }

// Through the intrinsic, GCC copies each accumulator and then runs out of registers.
[[DIPTYCH_ZEN, gnu::always_inline]] inline void add_byte_products(__m512i& sum, __m512i left, __m512i right) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
}

// The instruction takes a0 + b1 unsigned and a1 + b0 signed, so a0 moves up and a1 down. Returns the sum of a0 a1.
// A null row is one of zeros.
[[DIPTYCH_ZEN, gnu::always_inline]] inline int32_t shift_row(const int8_t* row, int64_t depth, int8_t* to) {
  constexpr __mmask16 kFirstWords = 0x5555;
  const __m512i shift =
      _mm512_mask_blend_epi32(kFirstWords, _mm512_set1_epi8(-kLevelOffset), _mm512_set1_epi8(kLevelOffset));
  __m512i products = _mm512_setzero_si512();
  for (int64_t k = 0; k < depth; k += kDepthBytes) {
    const __m512i shifted = row != nullptr ? _mm512_add_epi8(_mm512_loadu_si512(row + k), shift) : shift;
    _mm512_storeu_si512(to + k, shifted);
    add_byte_products(products, shifted, _mm512_srli_epi64(shifted, 32));
  }
  return _mm512_reduce_add_epi32(products);
}

// Row -1 is one of zeros. Its true sums are zero too, so it finds what Winograd's form gives too much in each column.
struct ZenWork {
  Scratch<int8_t> memory;
  Rows<int8_t> shifted;  // From row -1 on, as are the row terms.
  std::array<int32_t, kTileSide + 1> row_terms;
  alignas(64) std::array<int32_t, kTileSide> column_terms;
};

// Takes both terms off the sums that have them.
template <int kRows>
[[DIPTYCH_ZEN, gnu::always_inline]] inline void store_zen_rows(const IntegerTile& t, ZenWork& work, int64_t first,
                                                               const __m512i* sums) {
  int32_t* const column_terms = work.column_terms.data();
  const int32_t* const row_terms = &work.row_terms[first + 1];
  const bool accumulate = t.accumulate;
  const Rows<int32_t> c = t.c;
#pragma GCC unroll 20
  for (int n = 0; n < kRows * kZenVectors; ++n) {
    const int i = n / kZenVectors, j = n % kZenVectors * kTileStep;
    __m512i sum = sums[n];
    if (i < winograd_rows(kRows))
      sum =
          _mm512_sub_epi32(sum, _mm512_add_epi32(_mm512_set1_epi32(row_terms[i]), _mm512_load_si512(column_terms + j)));
    const bool is_real = i > 0 || first >= 0;
    int32_t* const to = (is_real ? c[first + i] : column_terms) + j;
    _mm512_storeu_si512(to, accumulate ? _mm512_add_epi32(sum, _mm512_loadu_si512(to)) : sum);
  }
}

// kRows rows from `first` on.
template <int kRows>
[[DIPTYCH_ZEN]] void multiply_zen_rows(const IntegerTile& t, ZenWork& work, int64_t first, Prefetch ahead) {
  constexpr int kShifted = winograd_rows(kRows);
  const int64_t depth = t.depth;
  const Rows<int8_t> shifted = work.shifted.from(first + 1);
  int32_t* const row_terms = &work.row_terms[first + 1];
  for (int i = 0; i < kShifted && !t.repeats_a; ++i)
    row_terms[i] = shift_row(first + i < 0 ? nullptr : t.a[first + i], depth, shifted[i]);
  std::array<const int8_t*, kRows> a{};
#pragma GCC unroll 5
  for (int i = 0; i < kRows; ++i) a[i] = i < kShifted ? shifted[i] : t.a[first + i];

  __m512i sums[kRows * kZenVectors];
#pragma GCC unroll 20
  for (__m512i& sum : sums) sum = _mm512_setzero_si512();
  const int8_t* b = t.b;
  for (int64_t k = 0; k < depth; k += 8, b += 8 * kTileSide) {
    ahead.fetch();
    __m512i b0[kZenVectors], b1[kZenVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kZenVectors; ++j) {
      b0[j] = _mm512_loadu_si512(b + j * kDepthBytes);
      b1[j] = _mm512_loadu_si512(b + (kZenVectors + j) * kDepthBytes);
    }
#pragma GCC unroll 5
    for (int i = 0; i < kRows; ++i) {
      const __m512i a0 = spread_word(a[i] + k), a1 = spread_word(a[i] + k + 4);
#pragma GCC unroll 4
      for (int j = 0; j < kZenVectors; ++j) {
        __m512i& sum = sums[i * kZenVectors + j];
        if (i < kShifted) {
          add_byte_products(sum, _mm512_add_epi8(a0, b1[j]), _mm512_add_epi8(a1, b0[j]));
        } else {
          add_byte_products(sum, a0, b0[j]);
          add_byte_products(sum, a1, b1[j]);
        }
      }
    }
  }

  store_zen_rows<kRows>(t, work, first, sums);
}

}  // namespace

void multiply_zen_tile(const IntegerTile& tile) {
  static constexpr std::array kByRows{multiply_zen_rows<1>, multiply_zen_rows<2>, multiply_zen_rows<3>,
                                      multiply_zen_rows<4>, multiply_zen_rows<kZenRows>};
  thread_local ZenWork work;
  const int64_t stride = tile.depth | kDepthBytes;  // An odd number of cache lines spreads the rows over the sets.
  work.shifted = {work.memory.reserve((kTileSide + 1) * stride), stride};
  work.column_terms = {};
  for_tile_parts(tile, /*first_row=*/-1, kZenRows, /*step_bytes=*/8,
                 [&](int64_t first, int64_t rows, Prefetch ahead) { kByRows[rows - 1](tile, work, first, ahead); });
}

}  // namespace diptych::kernels
// NOLINTEND(portability-simd-intrinsics,modernize-avoid-c-arrays)

#undef DIPTYCH_ZEN
#else
void diptych::kernels::multiply_zen_tile(const IntegerTile& tile) { multiply_integer_tile(tile); }
#endif
