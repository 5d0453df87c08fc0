#include "nn/dropout.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/randn_like.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include "image/draws.h"
#include "models/classifier/classifier.h"
#include "models/vit/config.h"
#include "ops/autograd.h"

namespace diptych {
namespace {

using Site = Dropout::Site;

std::vector<int64_t> keys_for(int64_t samples) {
  std::vector<int64_t> keys(samples);
  for (int64_t i = 0; i < samples; ++i) keys[i] = static_cast<int64_t>(Random(Draw::kDropout, {i}).bits() >> 32);
  return keys;
}

double mean_of(const at::Tensor& x) { return x.to(at::kDouble).mean().item<double>(); }

TEST(Dropout, DropsItsShareIndependentlyAndKeepsTheMean) {
  const Dropout dropout({.hidden = 0.25}, keys_for(2), 2, at::kCPU);
  const at::Tensor ones = at::ones({2, 200'001});
  const at::Tensor y = ops::dropout(ones, dropout.mask(Site::kMlpBranch, 0));
  EXPECT_NEAR(mean_of(y), 1, 0.004);
  const at::Tensor dropped = y.eq(0);
  EXPECT_NEAR(mean_of(dropped), 0.25, 0.003);
  for (const at::Tensor& other :
       {ops::dropout(ones, dropout.mask(Site::kMlpBranch, 1)),
        ops::dropout(ones, dropout.mask(Site::kAttentionBranch, 0)), y.flip(0), y.roll(1, 1)}) {
    EXPECT_NEAR(mean_of(dropped.logical_and(other.eq(0))), 0.25 * 0.25, 0.003);
  }
}

TEST(Dropout, PathsAreDroppedMoreOftenWithDepth) {
  const Dropout dropout({.path = 0.4}, keys_for(20'000), 3, at::kCPU);
  const at::Tensor scales = dropout.path_scales(Site::kMlpBranch);
  for (int block = 0; block < 3; ++block) {
    EXPECT_NEAR(mean_of(scales[block].eq(0)), 0.2 * block, 0.015);
    EXPECT_NEAR(mean_of(scales[block]), 1, 0.025);
  }
  EXPECT_FALSE(scales.equal(dropout.path_scales(Site::kAttentionBranch)));
}

// Each tensor's gradient against the slope of the output along it, with one kind of dropout at a time.
TEST(Dropout, TheBackwardPassDropsWhatTheForwardPassDid) {
  const VitConfig vit{.transformer = {.width = 16, .heads = 2, .layers = 3, .mlp_width = 24, .layer_scale = 0.8},
                      .patch_size = 4,
                      .pre_logits = 8,
                      .init = WeightInit::kXavier,
                      .class_token_init = Init::constant(0)};
  Classifier model("tiny", {.encoder = vit_architecture(vit), .classes = {3}, .preprocess = {.size = {8, 8}}},
                   Runtime());
  ParameterStore& store = model.store();
  store.initialize(0);
  store.make_trainable();
  at::manual_seed(0);
  store.flat_values().add_(at::randn_like(store.flat_values()), 0.1);
  const at::Tensor pixels = at::randint(256, {4, 8, 8, 3}, at::kByte);
  const at::Tensor weights = at::randn({4, 3});
  for (const DropRates& rates : {DropRates{.hidden = 0.3}, {.activation = 0.3}, {.attention = 0.3}, {.path = 0.5}}) {
    const ImagePass dropout{.dropout = {rates, keys_for(4), vit.transformer.layers, at::kCPU}};
    store.clear_grads();
    ops::backpropagate(model.logits(pixels, dropout), weights);
    const at::NoGradGuard no_grad;
    EXPECT_GT(model.logits(pixels, dropout).sub(model.logits(pixels)).abs().max().item<double>(), 0.01);
    for (const auto& parameter : store.all()) {
      constexpr double kStep = 0.004;
      const auto norm = parameter->grad().sum().norm().item<double>();
      const auto output_after = [&](double step) {
        parameter->value().add_(parameter->grad().sum(), step / norm);
        return model.logits(pixels, dropout).mul(weights).sum().item<double>();
      };
      const auto slope_over = [&](double step) {
        const double above = output_after(step);
        const double below = output_after(-2 * step);
        output_after(step);
        return (above - below) / (2 * step);
      };
      // Richardson's extrapolation, since the first norm bends sharply around the small class token.
      EXPECT_NEAR((4 * slope_over(kStep) - slope_over(2 * kStep)) / 3, norm, 2e-3 * norm + 5e-4) << parameter->name();
    }
  }
}

// The last block's layout too, in which each sequence has one query.
TEST(Dropout, AttentionOnSequencesOfSeveralLengthsSeesNoPadding) {
  const std::vector<int64_t> keys{0, 2, 7, 10};
  for (const std::vector<int64_t>& queries : {keys, {0, 1, 2, 3}}) {
    const ops::AttentionLayout layout{queries, keys, 2};
    const ops::Qkv x{at::randn({queries.back(), 8}), at::randn({10, 8}), at::randn({10, 8})};
    const at::Tensor dy = at::randn_like(x.q);
    const auto mask = [&](double rate) {
      const Dropout dropout({.attention = rate}, std::vector<int64_t>{5, 6, 7}, 1, at::kCPU);
      return dropout.by_row(queries).mask(Dropout::Site::kAttention);
    };
    const at::Tensor whole = ops::attention(x, layout).out;
    EXPECT_TRUE(ops::dropped_attention(x, layout, mask(1e-9)).out.allclose(whole, 0, 1e-5));
    EXPECT_FALSE(ops::dropped_attention(x, layout, mask(0.3)).out.allclose(whole, 0, 0.1));

    const ops::Qkv grads{at::randn_like(x.q), at::randn_like(x.k), at::randn_like(x.v)};
    ops::dropped_attention_backward(dy, x, {}, layout, mask(0.3), grads);
    for (at::Tensor ops::Qkv::* part : {&ops::Qkv::q, &ops::Qkv::k, &ops::Qkv::v}) {
      const at::Tensor direction = at::randn_like(x.*part);
      const auto moved_by = [&](double step) {
        ops::Qkv moved = x;
        moved.*part = (x.*part).add(direction, step);
        return ops::dropped_attention(moved, layout, mask(0.3)).out.mul(dy).sum().item<double>();
      };
      EXPECT_NEAR((moved_by(1e-2) - moved_by(-1e-2)) / 2e-2, (grads.*part).mul(direction).sum().item<double>(), 1e-2);
    }
  }
}

TEST(Mixup, SharesHaveTheMomentsOfTheBetaDistribution) {
  for (const double alpha : {0.001, 0.2, 0.5, 4.0}) {
    std::vector<double> shares(40'000);
    for (int64_t i = 0; i < std::ssize(shares); ++i) {
      Random random(Draw::kMixup, {i});
      shares[i] = draw_beta(alpha, random);
    }
    const at::Tensor draws = at::tensor(shares);
    EXPECT_NEAR(mean_of(draws), 0.5, 0.01);
    EXPECT_NEAR(draws.var().item<double>() * 4 * (2 * alpha + 1), 1, 0.03) << alpha;
  }
}

}  // namespace
}  // namespace diptych
