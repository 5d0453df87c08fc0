#include "kernels/depthwise.h"

#include "base/multiples.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

// A group of channels is first copied into planes with a border of zeros, one plane for each vector of channels. The
// rows that a filter covers then lie together in the L1 cache, and no loop has an edge to test for.
HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostRun = 8;  // Pixels that are summed at once: two FMAs a cycle, with a latency of four.
constexpr int64_t kMostTaps = kLargestDepthwiseSide * kLargestDepthwiseSide;
constexpr int64_t kMostLanes = hn::MaxLanes(Floats());

// Calls `body(for_sums)`, where `for_sums(step)` calls `step(i, sum)` on kCount sums that start at `start`.
template <int kCount, class Body>
HWY_INLINE void with_sums(Vec start, const Body& body) {
  static_assert(kCount == 1 || kCount == 5 || (kCount >= 7 && kCount <= 9));
  Vec s0 = start, s1 = s0, s2 = s0, s3 = s0, s4 = s0, s5 = s0, s6 = s0, s7 = s0, s8 = s0;  // Vectors form no array.
  body([&](const auto& step) HWY_ATTR {
    step(0, s0);
    if constexpr (kCount > 1) step(1, s1), step(2, s2), step(3, s3), step(4, s4);
    if constexpr (kCount > 5) step(5, s5), step(6, s6);
    if constexpr (kCount > 7) step(7, s7);
    if constexpr (kCount > 8) step(8, s8);
  });
}

// The vector that starts at channel `first`, of `channels`.
HWY_INLINE Vec load_channels(const float* pixel, int64_t first, int64_t channels) {
  return first + lanes() <= channels ? Whole{first}.load(pixel) : Tail{first, channels - first}.load(pixel);
}

HWY_INLINE void store_channels(Vec v, float* pixel, int64_t first, int64_t channels) {
  first + lanes() <= channels ? Whole{first}.store(v, pixel) : Tail{first, channels - first}.store(v, pixel);
}

// Each is [height, width, lanes].
struct Planes {
  float* data;
  int64_t height, width;

  float* at(int64_t plane, int64_t y, int64_t x) const { return data + ((plane * height + y) * width + x) * lanes(); }
};

struct Group {
  int64_t first, outputs;

  int64_t planes() const { return ceil_div(std::min(kDepthwiseGroup, outputs - first), lanes()); }
  int64_t channel(int64_t plane) const { return first + plane * lanes(); }
};

// An image, and where its pixels go: `spacing` apart, inside a border, in an area of `height` by `width`.
struct Source {
  const float* pixels;
  int64_t rows, columns, multiplier;
  int64_t height, width, spacing, border;
};

Planes to_planes(const Source& from, const Group group, Scratch<float>& scratch) {
  const int64_t height = from.height + 2 * from.border, width = from.width + 2 * from.border + 2 * kMostRun;
  const int64_t count = group.planes(), channels = group.outputs / from.multiplier;
  const Planes planes{scratch.reserve(count * height * width * lanes()), height, width};
  for (int64_t plane = 0; plane < count; ++plane) {
    for (int64_t y = 0; y < height; ++y) {
      const bool is_filled = from.spacing == 1 && y >= from.border && y < from.border + from.rows;
      const int64_t gap = is_filled ? from.border : width, rest = is_filled ? from.border + from.columns : width;
      std::fill(planes.at(plane, y, 0), planes.at(plane, y, gap), 0.0F);
      std::fill(planes.at(plane, y, rest), planes.at(plane, y, width), 0.0F);
    }
  }
  const hn::RebindToSigned<Floats> numbers;
  const auto doubled = hn::IndicesFromVec(Floats(), hn::ShiftRight<1>(hn::Iota(numbers, 0)));
  const int64_t row_size = from.columns * channels, step = from.spacing * lanes();
  for (int64_t y = 0; y < from.rows; ++y) {
    for (int64_t plane = 0; plane < count; ++plane) {
      const int64_t first = group.channel(plane) / from.multiplier;
      const float* pixel = from.pixels + y * row_size;
      float* to = planes.at(plane, from.border + y * from.spacing, from.border);
      for (int64_t x = 0; x < from.columns; ++x, pixel += channels, to += step) {
        prefetch_to_l2(pixel + first + row_size);  // Pixels lie too far apart for the processor to foresee.
        const Vec values = load_channels(pixel, first, channels);
        store_vector(from.multiplier == 1 ? values : hn::TableLookupLanes(values, doubled), to);
      }
    }
  }
  return planes;
}

// A filter for one plane, and the image [rows, columns, outputs] that it writes to.
struct Pass {
  const float* plane;
  int64_t plane_width, side;
  const float* taps;  // [side * side + 1, lanes], with the bias last.
  float* out;
  int64_t rows, columns, channel, outputs;
};

template <int kRun, int kStride>
HWY_FLATTEN void filter_plane(const Pass p) {
  const Vec bias = load_vector(p.taps + p.side * p.side * lanes());
  for (int64_t y = 0; y < p.rows; ++y) {
    for (int64_t x = 0; x < p.columns; x += kRun) {
      with_sums<kRun>(bias, [&](const auto& for_sums) HWY_ATTR {
        const float* row = p.plane + (y * p.plane_width + x) * kStride * lanes();
        const float* tap = p.taps;
        for (int64_t down = 0; down < p.side; ++down, row += p.plane_width * lanes()) {
          for (const float* in = row; in < row + p.side * lanes(); in += lanes(), tap += lanes()) {
            const Vec weight = load_vector(tap);
            for_sums([&](int64_t i, Vec& sum)
                         HWY_ATTR { sum = hn::MulAdd(weight, load_vector(in + i * kStride * lanes()), sum); });
          }
        }
        float* out = p.out + (y * p.columns + x) * p.outputs;
        for_sums([&](int64_t i, Vec& sum) HWY_ATTR {
          if (x + i < p.columns) store_channels(sum, out + i * p.outputs, p.channel, p.outputs);
        });
      });
    }
  }
}

struct Filter {
  const float *taps, *bias;
  int64_t side, stride;
  bool is_reversed;
};

void filter_planes(const Planes& planes, const Group group, const Filter& filter, float* out, int64_t rows,
                   int64_t columns) {
  // Feature maps are most often multiples of 7 or of 8 wide.
  const bool in_sevens = ceil_div(columns, 7) == ceil_div(columns, kMostRun);
  const auto run = filter.stride == 1 ? (in_sevens ? filter_plane<7, 1> : filter_plane<kMostRun, 1>)
                                      : (in_sevens ? filter_plane<7, 2> : filter_plane<kMostRun, 2>);
  const int64_t count = filter.side * filter.side;
  HWY_ALIGN std::array<float, (kMostTaps + 1) * kMostLanes> taps;  // NOLINT(*-member-init)
  for (int64_t plane = 0; plane < group.planes(); ++plane) {
    const int64_t channel = group.channel(plane);
    for (int64_t i = 0; i < count; ++i) {
      const float* from = filter.taps + (filter.is_reversed ? count - 1 - i : i) * group.outputs;
      store_vector(load_channels(from, channel, group.outputs), &taps[i * lanes()]);
    }
    store_vector(filter.bias != nullptr ? load_channels(filter.bias, channel, group.outputs) : splat(0),
                 &taps[count * lanes()]);
    run({planes.at(plane, 0, 0), planes.width, filter.side, taps.data(), out, rows, columns, channel, group.outputs});
  }
}

Planes input_planes(const DepthwiseShape& s, const Group group, const float* x) {
  thread_local Scratch<float> scratch;
  return to_planes({x, s.height, s.width, s.multiplier, s.height, s.width, 1, s.side / 2}, group, scratch);
}

void depthwise(const DepthwiseShape& s, int64_t first, const float* x, const float* taps, const float* bias, float* y) {
  const Group group{first, s.outputs};
  filter_planes(input_planes(s, group, x), group, {taps, bias, s.side, s.stride, false}, y,
                ceil_div(s.height, s.stride), ceil_div(s.width, s.stride));
}

// kDown rows of the filter at a time. Both kinds of planes have the input's size and border.
template <int kSide, int kDown>
HWY_FLATTEN void sum_taps(const DepthwiseShape s, const Planes xs, const Planes dys, int64_t plane, int64_t channel,
                          float* sums) {
  const int64_t row_size = xs.width * lanes(), step = s.stride * lanes();
  Vec dbias = splat(0);
  for (int64_t down = 0; down < kSide; down += kDown) {
    with_sums<kSide * kDown>(splat(0), [&](const auto& for_sums) HWY_ATTR {
      for (int64_t y = 0; y < s.height; y += s.stride) {
        const float *in = xs.at(plane, y + down, 0), *first = dys.at(plane, y + kSide / 2, kSide / 2);
        for (const float* dy = first; dy < first + s.width * lanes(); dy += step, in += step) {
          const Vec grad = load_vector(dy);
          if (down == 0) dbias = hn::Add(dbias, grad);
          for_sums([&](int64_t i, Vec& sum) HWY_ATTR {
            sum = hn::MulAdd(grad, load_vector(in + i / kSide * row_size + i % kSide * lanes()), sum);
          });
        }
      }
      for_sums([&](int64_t i, Vec& sum)
                   HWY_ATTR { store_channels(sum, sums + (down * kSide + i) * s.outputs, channel, s.outputs); });
    });
  }
  store_channels(dbias, sums + int64_t{kSide} * kSide * s.outputs, channel, s.outputs);
}

// With zeros between its pixels for a stride, dy gives dx through the reversed filter.
void depthwise_backward(const DepthwiseShape& s, int64_t first, const float* dy, const float* x, const float* taps,
                        const DepthwiseGradients& grads) {
  static constexpr std::array kBySide{sum_taps<1, 1>, sum_taps<3, 3>, sum_taps<5, 1>, sum_taps<7, 1>};
  thread_local Scratch<float> scratch;
  const Group group{first, s.outputs};
  const int64_t rows = ceil_div(s.height, s.stride), columns = ceil_div(s.width, s.stride);
  const Planes dys = to_planes({dy, rows, columns, 1, s.height, s.width, s.stride, s.side / 2}, group, scratch);
  const Planes xs = input_planes(s, group, x);
  for (int64_t plane = 0; plane < group.planes(); ++plane)
    kBySide.at(s.side / 2)(s, xs, dys, plane, group.channel(plane), grads.sums);
  if (grads.dx != nullptr) filter_planes(dys, group, {taps, nullptr, s.side, 1, true}, grads.dx, s.height, s.width);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(depthwise);
HWY_EXPORT(depthwise_backward);

void depthwise(const DepthwiseShape& shape, int64_t first, const float* x, const float* taps, const float* bias,
               float* y) {
  HWY_DYNAMIC_DISPATCH(depthwise)(shape, first, x, taps, bias, y);
}

void depthwise_backward(const DepthwiseShape& shape, int64_t first, const float* dy, const float* x, const float* taps,
                        const DepthwiseGradients& grads) {
  HWY_DYNAMIC_DISPATCH(depthwise_backward)(shape, first, dy, x, taps, grads);
}

}  // namespace diptych::kernels
#endif
