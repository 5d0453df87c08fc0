// Between tensors and Winograd's planes. Compiled once for each instruction set; hence the toggling guard.
#if defined(DIPTYCH_KERNELS_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DIPTYCH_KERNELS_WINOGRAD_INL_H
#undef DIPTYCH_KERNELS_WINOGRAD_INL_H
#else
#define DIPTYCH_KERNELS_WINOGRAD_INL_H
#endif

#include <utility>

#include "kernels/tile-inl.h"
#include "kernels/winograd.h"
#include "kernels/winograd_schemes.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {

constexpr int64_t kTaps = 9;
constexpr int64_t kMostLanes = hn::MaxLanes(Floats());

HWY_INLINE Vec load(const float* from) { return Whole{0}.load(from); }
HWY_INLINE void store(Vec v, float* to) { Whole{0}.store(v, to); }

// A row of a matrix times a column of vectors. The tests of its coefficients are all settled by the compiler.
template <const auto& kMatrix, size_t kRow, size_t... kColumn, class... Vecs>
HWY_INLINE Vec combine(std::index_sequence<kColumn...> /*columns*/, Vecs... column) {
  Vec sum = splat(0);
  bool is_first = true;
  const auto add = [&](float factor, Vec v) HWY_ATTR {
    if (factor == 0) return;
    if (std::exchange(is_first, false)) {
      sum = factor == 1 ? v : hn::Mul(splat(factor), v);
    } else {
      sum = factor == 1 ? hn::Add(v, sum) : hn::MulAdd(splat(factor), v, sum);
    }
  };
  (add(kMatrix[kRow][kColumn], column), ...);
  return sum;
}

template <const auto& kMatrix, class Put, size_t... kRow, class... Vecs>
HWY_INLINE void put_rows(const Put& put, std::index_sequence<kRow...> /*rows*/, Vecs... column) {
  (put(kRow, combine<kMatrix, kRow>(std::index_sequence_for<Vecs...>(), column...)), ...);
}

template <const auto& kMatrix, class Get, class Put, size_t... kColumn>
HWY_INLINE void transform_line(const Get& get, const Put& put, std::index_sequence<kColumn...> /*columns*/) {
  put_rows<kMatrix>(put, std::make_index_sequence<kMatrix.size()>(), get(kColumn)...);
}

// Applies a matrix along both axes of a square of vectors, from `get(i, j)` to `put(i, j, vector)`.
template <const auto& kMatrix, class Get, class Put>
HWY_INLINE void transform(const Get& get, const Put& put) {
  constexpr int64_t kRows = kMatrix.size(), kColumns = kMatrix[0].size();
  constexpr std::make_index_sequence<kColumns> kEach;
  HWY_ALIGN float half[kRows][kColumns][kMostLanes];
  for (int64_t j = 0; j < kColumns; ++j) {
    transform_line<kMatrix>([&](int64_t i) HWY_ATTR { return get(i, j); },
                            [&](int64_t i, Vec v) HWY_ATTR { store(v, half[i][j]); }, kEach);
  }
  for (int64_t i = 0; i < kRows; ++i) {
    transform_line<kMatrix>([&](int64_t j) HWY_ATTR { return load(half[i][j]); },
                            [&](int64_t j, Vec v) HWY_ATTR { put(i, j, v); }, kEach);
  }
}

// A matrix for each plane.
struct Planes {
  float* data;
  int64_t plane_step, row_step;

  Rows<float> operator[](int64_t plane) const { return {data + plane * plane_step, row_step}; }
  Planes from(int64_t row, int64_t column = 0) const { return {data + row * row_step + column, plane_step, row_step}; }
};

// From `get(i, j)` to the first vector of each plane, and the transpose of that.
template <const auto& kMatrix, class Get>
HWY_INLINE void expand(const Get& get, const Planes to) {
  constexpr int64_t kSide = kMatrix.size();
  transform<kMatrix>(get, [&](int64_t i, int64_t j, Vec v) HWY_ATTR { store(v, to[i * kSide + j].data); });
}

template <const auto& kMatrix, class Put>
HWY_INLINE void fold(const Planes from, const Put& put) {
  constexpr int64_t kSide = kMatrix.size();
  transform<kTransposed<kMatrix>>([&](int64_t i, int64_t j) HWY_ATTR { return load(from[i * kSide + j].data); }, put);
}

// Some channels of some tiles, which are numbered through all images. In the planes, a tile is a row.
struct TileRange {
  int64_t down, across;  // The tiles of one image.
  int64_t first, count;
  int64_t channel, channels;
};

// How one of the two images is cut into tiles. Those of x start in the padding, and overlap.
template <const auto& kMatrix, bool kIsX>
class Tiling {
 public:
  HWY_FLATTEN static void to_planes(const Images images, const TileRange range, const Planes planes) {
    for_each_vector(images, range, planes, [&](const Window window, const Planes to) HWY_ATTR {
      expand<kMatrix>(
          [&](int64_t i, int64_t j) HWY_ATTR { return window.has(i, j) ? load(window.at(i, j)) : splat(0); }, to);
    });
  }

  HWY_FLATTEN static void from_planes(const Images images, const TileRange range, const Planes planes) {
    for_each_vector(images, range, planes, [&](const Window window, const Planes from) HWY_ATTR {
      fold<kMatrix>(from, [&](int64_t i, int64_t j, Vec v) HWY_ATTR {
        if (!window.has(i, j)) return;
        float* pixel = window.at(i, j);
        store(kIsX ? hn::Add(v, load(pixel)) : v, pixel);
      });
    });
  }

 private:
  static constexpr int64_t kStep = kIsX ? kWinogradTileSide : kMatrix[0].size();
  static constexpr int64_t kPadding = kIsX ? 1 : 0;

  struct Window {
    Images image;
    int64_t top, left;

    bool has(int64_t i, int64_t j) const {
      return static_cast<uint64_t>(top + i) < static_cast<uint64_t>(image.height) &&
             static_cast<uint64_t>(left + j) < static_cast<uint64_t>(image.width);
    }

    // Also fetches the same place in the next tile.
    float* at(int64_t i, int64_t j) const {
      float* pixel = image.data + ((top + i) * image.width + left + j) * image.channels;
      prefetch_to_l2(pixel + kStep * image.channels);
      return pixel;
    }
  };

  template <class Body>
  static HWY_INLINE void for_each_vector(const Images& images, const TileRange& range, const Planes& planes,
                                         const Body& body) {
    for (int64_t t = 0; t < range.count; ++t) {
      const int64_t line = (range.first + t) / range.across;
      Window window{images.from(line / range.down), line % range.down * kStep - kPadding,
                    (range.first + t) % range.across * kStep - kPadding};
      window.image.data += range.channel;
      for (int64_t c = 0; c < range.channels; c += lanes(), window.image.data += lanes())
        body(window, planes.from(t, c));
    }
  }
};

HWY_INLINE void prefetch_values(const float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kWordsPerLine) prefetch_to_l2(values + i);
}

// Between `weight`, whose rows are [inputs, 3, 3], and planes [depth, one panel]. The taps of a weight lie side by
// side, so they are transposed on the way, in pieces that stay in the L1 cache.
template <const auto& kMatrix>
class Weights {
 public:
  // The panel is of outputs, and the depth of inputs.
  HWY_FLATTEN static void to_planes(const Rows<float> weight, int64_t depth, const Planes planes) {
    HWY_ALIGN float taps[kMostLanes * kTaps * kMostTileColumns];
    const int64_t width = tile_columns(), piece = lanes() * kTaps;
    for (int64_t c = 0; c < depth; c += lanes()) {
      transpose({weight.data + c * kTaps, weight.stride}, width, piece, {taps, width});
      for (int64_t k = 0; k < width; ++k) {
        prefetch_values(weight[k] + c * kTaps + piece, piece);
        expand_taps(taps + k / 2 * kTaps * width + k % 2 * lanes(), planes.from(c + k / 2, k % 2 * lanes()));
      }
    }
  }

  // The transpose of that, which adds to `weight`.
  HWY_FLATTEN static void from_planes(const Rows<float> weight, int64_t depth, const Planes planes) {
    HWY_ALIGN float taps[kMostLanes * kTaps * kMostTileColumns], sums[kMostLanes * kTaps * kMostTileColumns];
    const int64_t width = tile_columns(), piece = lanes() * kTaps;
    for (int64_t c = 0; c < depth; c += lanes()) {
      for (int64_t k = 0; k < width; ++k) {
        prefetch_values(weight[k] + c * kTaps, piece);
        float* to = taps + k / 2 * kTaps * width + k % 2 * lanes();
        fold<kMatrix>(planes.from(c + k / 2, k % 2 * lanes()),
                      [&](int64_t i, int64_t j, Vec v) HWY_ATTR { store(v, to + (3 * i + j) * width); });
      }
      transpose({taps, width}, piece, width, {sums, piece});
      for (int64_t k = 0; k < width; ++k) {
        float* to = weight[k] + c * kTaps;
        for (int64_t i = 0; i < piece; i += lanes()) store(hn::Add(load(to + i), load(sums + k * piece + i)), to + i);
      }
    }
  }

  // The panel is of inputs, and the depth of outputs.
  HWY_FLATTEN static void to_transposed_planes(const Rows<float> weight, int64_t depth, const Planes planes) {
    constexpr int64_t kRowsAhead = 4;
    HWY_ALIGN float taps[kTaps * kMostTileColumns];
    const int64_t width = tile_columns();
    for (int64_t k = 0; k < depth; ++k) {
      prefetch_values(weight[k + kRowsAhead], width * kTaps);
      transpose({weight[k], kTaps}, width, kTaps, {taps, width});
      for (int64_t c = 0; c < width; c += lanes()) expand_taps(taps + c, planes.from(k, c));
    }
  }

 private:
  static HWY_INLINE void expand_taps(const float* taps, const Planes to) {
    expand<kMatrix>([&](int64_t i, int64_t j) HWY_ATTR { return load(taps + (3 * i + j) * tile_columns()); }, to);
  }
};

}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
