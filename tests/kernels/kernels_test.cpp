#include "kernels/kernels.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/attention.h"
#include "kernels/depthwise.h"
#include "support/instruction_sets.h"

// Identities on buffers of exactly the right size, so that the sanitizers see any access past an edge.
// tests/ops compares the values with ATen's.
namespace diptych::testing {
namespace {

using Floats = std::vector<float>;

class Kernels : public OnEachInstructionSet {};

constexpr int64_t kRows = 3;
constexpr int64_t kWidth = 21;
constexpr size_t kSize = kRows * kWidth;

Floats wavy(size_t size) {
  Floats values(size);
  for (size_t i = 0; i < size; ++i) values[i] = std::sin(static_cast<float>(i * i));
  return values;
}

float total(const Floats& values) { return std::accumulate(values.begin(), values.end(), 0.0F); }

template <class T>
kernels::Rows<const T> in(const std::vector<T>& values) {
  return {values.data(), kWidth};
}

template <class T>
kernels::Rows<T> out(std::vector<T>& values) {
  return {values.data(), kWidth};
}

using Halves = std::vector<kernels::Bf16>;

Halves narrow(const Floats& values) {
  Halves rounded(values.size());
  kernels::add_rows({.rows = 1, .width = std::ssize(values), .x = in(values), .y = out(rounded)});
  return rounded;
}

Floats widen(const Halves& values) {
  Floats wide;
  for (const kernels::Bf16 value : values)
    wide.push_back(std::bit_cast<float>(uint32_t{static_cast<uint16_t>(value)} << 16));
  return wide;
}

double exact_gelu(Gelu form, double x) {
  if (form == Gelu::kExact) return x * std::erfc(-x / std::sqrt(2.0)) / 2;
  return x /
         (1 + std::exp(form == Gelu::kQuick ? -kQuickSteepness * x : -kTanhSteepness * x * (1 + kTanhCubic * x * x)));
}

Floats gelu_into_bf16(Gelu form, const Floats& x) {
  const Floats bias(x.size());
  Halves y(x.size());
  kernels::bias_gelu({1, std::ssize(x), form, in(x), bias.data(), out(y)});
  return widen(y);
}

Floats thousandths_up_to(int limit) {
  Floats x;
  for (int i = -1000 * limit; i <= 1000 * limit; ++i) x.push_back(static_cast<float>(i) / 1000);
  return x;
}

}  // namespace

TEST_P(Kernels, Bf16RoundsToNearestEvenAndKeepsFaults) {
  const std::vector<std::pair<uint32_t, uint16_t>> cases{
      {0x3f807fff, 0x3f80}, {0x3f808000, 0x3f80}, {0x3f808001, 0x3f81}, {0x3f818000, 0x3f82}, {0xbf818000, 0xbf82},
      {0x80000000, 0x8000}, {0x7f7fffff, 0x7f80}, {0xff800000, 0xff80}, {0x7f800001, 0x7fc0}};
  for (const auto& [bits, expected] : cases) {
    EXPECT_EQ(narrow(Floats(kWidth, std::bit_cast<float>(bits))), Halves(kWidth, kernels::Bf16{expected}))
        << std::hex << bits;
  }
  // AVX512-BF16's instruction keeps a NaN's sign and payload.
  const Halves nans = narrow(Floats(kWidth, std::bit_cast<float>(0xffffffff)));
  EXPECT_TRUE(nans == Halves(kWidth, kernels::Bf16{0x7fc0}) || nans == Halves(kWidth, kernels::Bf16{0xffff}));
}

TEST_P(Kernels, LayerNormCentresRowsAndTheirGradients) {
  const Floats x = wavy(kSize), ones(kWidth, 1), zeros(kWidth);
  Floats sum(kSize), y(kSize), dx(kSize), mean(kRows), rstd(kRows), dgamma(kWidth), dbeta(kWidth);
  kernels::add_layer_norm(
      {kRows, kWidth, 0, x.data(), in(x), ones.data(), zeros.data(), sum.data(), out(y), mean.data(), rstd.data()});
  EXPECT_NEAR(total(y), 0, 1e-4);
  EXPECT_NEAR(std::inner_product(y.begin(), y.end(), y.begin(), 0.0), kSize, 1e-3);
  kernels::add_layer_norm_backward({kRows, kWidth, in(x), nullptr, sum.data(), mean.data(), rstd.data(), ones.data(),
                                    dx.data(), dgamma.data(), dbeta.data()});
  EXPECT_NEAR(total(dx), 0, 1e-4);
  EXPECT_NEAR(total(dbeta), total(x), 1e-4);
}

// With y = filter(x) and no bias, <y, dy> = <x, dx> = <taps, dtaps>.
TEST_P(Kernels, DepthwiseGradientsAreItsAdjoints) {
  const auto dot = [](const Floats& a, const Floats& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  for (const kernels::DepthwiseShape shape :
       {kernels::DepthwiseShape{5, 9, 21, 7, 1, 1}, {7, 17, 38, 3, 2, 2}, {1, 1, 6, 5, 2, 2}, {4, 14, 16, 1, 1, 1}}) {
    const int64_t pixels = shape.height * shape.width;
    const int64_t results = ceil_div(shape.height, shape.stride) * ceil_div(shape.width, shape.stride) * shape.outputs;
    const Floats x = wavy(pixels * shape.outputs / shape.multiplier), dy = wavy(results);
    const Floats taps = wavy(shape.side * shape.side * shape.outputs);
    Floats y(results), dx(pixels * shape.outputs), sums(taps.size() + shape.outputs), spread;
    for (int64_t first = 0; first < shape.outputs; first += kernels::kDepthwiseGroup) {
      kernels::depthwise(shape, first, x.data(), taps.data(), nullptr, y.data());
      kernels::depthwise_backward(shape, first, dy.data(), x.data(), taps.data(), {sums.data(), dx.data()});
    }
    for (const float value : x) spread.insert(spread.end(), shape.multiplier, value);
    EXPECT_GT(dot(y, y), 0);
    EXPECT_NEAR(dot(spread, dx), dot(y, dy), 1e-3);
    EXPECT_NEAR(dot(taps, sums), dot(y, dy), 1e-3);
    EXPECT_NEAR(std::accumulate(sums.end() - shape.outputs, sums.end(), 0.0), total(dy), 1e-4);
  }
}

TEST_P(Kernels, GeluPassesLargeValues) {
  const Floats x = wavy(kSize), bias(kWidth, 100);
  Floats y(kSize), dx(kSize), dbias(kWidth);
  kernels::bias_gelu({kRows, kWidth, Gelu::kExact, in(x), bias.data(), out(y)});
  EXPECT_EQ(y.back(), x.back() + 100);
  kernels::bias_gelu_backward({kRows, kWidth, Gelu::kQuick, in(x), in(x), bias.data(), out(dx), dbias.data()});
  EXPECT_EQ(dx, x);
}

TEST_P(Kernels, GeluIntoBf16IsOffByLittleMoreThanItsRounding) {
  constexpr double kRounding = 0x1p-8;  // Rounding to bf16 changes a value by at most this share.
  const Floats x = thousandths_up_to(12);
  for (const Gelu form : {Gelu::kExact, Gelu::kQuick, Gelu::kTanh}) {
    const Floats y = gelu_into_bf16(form, x);
    for (size_t i = 0; i < x.size(); ++i) {
      const double exact = exact_gelu(form, x[i]);
      ASSERT_NEAR(y[i], exact, 1.25 * kRounding * std::abs(exact) + 1e-6) << static_cast<int>(form) << " at " << x[i];
    }
  }
}

TEST_P(Kernels, GeluIntoBf16KeepsLargeValuesAndFaults) {
  for (const Gelu form : {Gelu::kExact, Gelu::kQuick, Gelu::kTanh}) {
    EXPECT_EQ(gelu_into_bf16(form, {0x1p60F, -0x1p60F, INFINITY}), (Floats{0x1p60F, 0, INFINITY}));
    EXPECT_TRUE(std::isnan(gelu_into_bf16(form, {NAN})[0]));
  }
}

// The weights' gradient takes the second, so it must be what the forward pass multiplied by.
TEST_P(Kernels, GeluInBf16IsTheSameWhenTheBackwardPassMakesItAgain) {
  const Floats bias = thousandths_up_to(12);
  const Halves x(bias.size());
  Halves y = x, again = x, dx = x;
  Floats dbias = bias;
  for (const Gelu form : {Gelu::kExact, Gelu::kQuick, Gelu::kTanh}) {
    kernels::bias_gelu({1, std::ssize(x), form, in(x), bias.data(), out(y)});
    kernels::bias_gelu_backward({1, std::ssize(x), form, in(x), in(x), bias.data(), out(dx), dbias.data(), out(again)});
    EXPECT_TRUE(y == again) << static_cast<int>(form);
  }
}

TEST_P(Kernels, AttentionAveragesEqualValues) {
  const Floats x = wavy(kSize), ones(kSize, 1);
  Floats y(kSize), lse(kRows), dq(kSize), dk(kSize), dv(kSize);
  const kernels::AttentionHead<float> head{kRows, kRows, kWidth, true, in(x), in(x), in(ones)};
  kernels::attention(head, out(y), {lse.data(), 1});
  EXPECT_NEAR(total(y), kSize, 1e-4);
  kernels::attention_backward(head, {in(x), in(y), {lse.data(), 1}, out(dq), out(dk), out(dv)});
  EXPECT_NEAR(total(dv), total(x), 1e-4);
}

TEST_P(Kernels, AttentionInBf16AveragesEqualValues) {
  const Halves x = narrow(wavy(kSize)), ones = narrow(Floats(kSize, 1));
  Halves y(kSize), dq(kSize), dk(kSize), dv(kSize);
  Floats lse(kRows);
  const kernels::AttentionHead<kernels::Bf16> head{kRows, kRows, kWidth, true, in(x), in(x), in(ones)};
  kernels::attention(head, out(y), {lse.data(), 1}, {});
  EXPECT_NEAR(total(widen(y)), kSize, kSize * 0x1p-8);
  kernels::attention_backward(head, {in(ones), in(y), {lse.data(), 1}, out(dq), out(dk), out(dv)}, {});
  EXPECT_NEAR(total(widen(dv)), kSize, kSize * 0x1p-7);
}

TEST_P(Kernels, PatchesHoldEveryPixel) {
  const std::vector<uint8_t> pixels(size_t{7} * kWidth * 3, 2);
  Floats patches(pixels.size());
  kernels::to_patches(
      {kWidth, 7, {1, 2, 3}, {0, 0, 0}, pixels.data(), kernels::Rows<float>{patches.data(), int64_t{3} * 7 * 7}});
  EXPECT_EQ(total(patches), 7 * kWidth * 12);
}

TEST_P(Kernels, AdamWStepsAgainstTheSign) {
  const Floats grad(kSize, -3);
  Floats weight(kSize), m(kSize), v(kSize);
  Halves rounded(kSize);
  kernels::adamw({kSize, 1, 1, 1, 0, 1, 0, 0.5, 1, grad.data(), weight.data(), m.data(), v.data(), rounded.data()});
  EXPECT_EQ(weight, Floats(kSize, 0.5));
  EXPECT_EQ(widen(rounded), weight);
}

ON_EACH_INSTRUCTION_SET(Kernels);

}  // namespace diptych::testing
