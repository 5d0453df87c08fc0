#include "kernels/kernels.h"

#include <cmath>
#include <numeric>

#include "kernels/updates.h"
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

}  // namespace

TEST_P(Kernels, LayerNormCentresRowsAndTheirGradients) {
  const Floats x = wavy(kSize), ones(kWidth, 1), zeros(kWidth);
  Floats sum(kSize), y(kSize), dx(kSize), mean(kRows), rstd(kRows), dgamma(kWidth), dbeta(kWidth);
  kernels::add_layer_norm({kRows, kWidth, 0, x.data(), x.data(), ones.data(), zeros.data(), sum.data(), y.data(),
                           mean.data(), rstd.data()});
  EXPECT_NEAR(total(y), 0, 1e-4);
  EXPECT_NEAR(std::inner_product(y.begin(), y.end(), y.begin(), 0.0), kSize, 1e-3);
  kernels::add_layer_norm_backward({kRows, kWidth, x.data(), nullptr, sum.data(), mean.data(), rstd.data(), ones.data(),
                                    dx.data(), dgamma.data(), dbeta.data()});
  EXPECT_NEAR(total(dx), 0, 1e-4);
  EXPECT_NEAR(total(dbeta), total(x), 1e-4);
}

TEST_P(Kernels, GeluPassesLargeValues) {
  const Floats x = wavy(kSize), bias(kWidth, 100);
  Floats y(kSize), dx(kSize), dbias(kWidth);
  kernels::bias_gelu({kRows, kWidth, Gelu::kExact, x.data(), bias.data(), y.data()});
  EXPECT_EQ(y.back(), x.back() + 100);
  kernels::bias_gelu_backward({kRows, kWidth, Gelu::kQuick, x.data(), x.data(), bias.data(), dx.data(), dbias.data()});
  EXPECT_EQ(dx, x);
}

TEST_P(Kernels, AttentionAveragesEqualValues) {
  const Floats x = wavy(kSize), ones(kSize, 1);
  Floats out(kSize), lse(kRows), dq(kSize), dk(kSize), dv(kSize);
  const kernels::AttentionHead head{
      kRows, kRows, kWidth, true, {x.data(), kWidth}, {x.data(), kWidth}, {ones.data(), kWidth}};
  kernels::attention(head, {out.data(), kWidth}, {lse.data(), 1});
  EXPECT_NEAR(total(out), kSize, 1e-4);
  kernels::attention_backward(head, {{x.data(), kWidth},
                                     {out.data(), kWidth},
                                     {lse.data(), 1},
                                     {dq.data(), kWidth},
                                     {dk.data(), kWidth},
                                     {dv.data(), kWidth}});
  EXPECT_NEAR(total(dv), total(x), 1e-4);
}

TEST_P(Kernels, PatchesHoldEveryPixel) {
  const std::vector<uint8_t> pixels(size_t{7} * kWidth * 3, 2);
  Floats patches(pixels.size());
  kernels::to_patches({kWidth, 7, {1, 2, 3}, {0, 0, 0}, pixels.data(), patches.data()});
  EXPECT_EQ(total(patches), 7 * kWidth * 12);
}

TEST_P(Kernels, AdamWStepsAgainstTheSign) {
  const Floats grad(kSize, -3);
  Floats weight(kSize), m(kSize), v(kSize);
  kernels::adamw({kSize, 1, 1, 1, 0, 1, 0, 0.5, 1, grad.data(), weight.data(), m.data(), v.data()});
  EXPECT_EQ(weight, Floats(kSize, 0.5));
}

ON_EACH_INSTRUCTION_SET(Kernels);

}  // namespace diptych::testing
