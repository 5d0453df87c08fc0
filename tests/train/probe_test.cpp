#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/linalg_solve.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "train/probe/fit.h"

namespace diptych::testing {
namespace {

// Gaussian classes that share a few directions of large spread, far from the origin as real features are.
struct World {
  World(int64_t classes, int64_t width, double separation)
      : means(at::randn({classes, width}).mul(separation)), nuisance(at::randn({3, width})) {}

  std::pair<at::Tensor, at::Tensor> draw(const std::vector<int64_t>& counts) const {
    const at::Tensor labels = at::arange(means.size(0)).repeat_interleave(at::tensor(at::ArrayRef(counts)));
    const int64_t count = labels.size(0);
    const at::Tensor noise = at::randn({count, means.size(1)}).add(at::randn({count, 3}).mm(nuisance), 0.5);
    return {means.index_select(0, labels).add(noise).add(3), labels};
  }
  std::pair<at::Tensor, at::Tensor> draw(int64_t each) const { return draw(std::vector(means.size(0), each)); }

  double accuracy(const LinearHead& head) const {
    const auto [features, labels] = draw(500);
    return balanced_accuracy(head(features).argmax(1), labels).accuracy;
  }

  // As good prompts are: right, but for some noise, and about as sure as they may be.
  LinearHead prompts(double noise) const {
    const at::Tensor weight = means.add(at::randn(means.sizes()), noise).mul(0.3);
    return {weight, weight.sum(1).mul(-3)};
  }

  at::Tensor means, nuisance;
};

}  // namespace

// With fewer samples than features, and with more, which take different paths.
TEST(Discriminant, WeightsSolveTheShrunkCovariance) {
  for (const int64_t each : {3, 40}) {
    const auto [features, labels] = World(4, 20, 1).draw(each);
    const at::Tensor means = features.view({4, each, 20}).mean(1), centred = means.sub(means.mean(0));
    const at::Tensor residuals = features.sub(means.index_select(0, labels));
    const at::Tensor scatter = residuals.square().sum().add(centred.square().sum(), 0.6 / 3);
    const at::Tensor covariance = residuals.t().mm(residuals).div(scatter).mul(0.3).add(at::eye(20), 0.7 / 20);
    const at::Tensor expected = at::linalg_solve(covariance, centred.t()).t();
    const at::Tensor weight = Discriminant(features, labels, 4).head(0.7).weight;
    EXPECT_TRUE(weight.div(weight.norm(2, 1, true)).allclose(expected.div(expected.norm(2, 1, true)), 1e-3, 1e-5))
        << each;
  }
}

TEST(Probe, ASmallClassIsNotCrowdedOut) {
  const World world(2, 400, 0.25);
  const auto [features, labels] = world.draw({100, 4});
  const LinearHead head = fit_head(features, labels, 2, std::nullopt).head;
  const auto [others, truth] = world.draw({0, 1000});
  EXPECT_GT(head(others).argmax(1).eq(truth).to(at::kFloat).mean().item<double>(), 0.6);
  EXPECT_GT(world.accuracy(head), 0.8);
}

TEST(Probe, GoodPromptsHelpAndWrongOnesDoNoHarm) {
  const World world(10, 100, 0.4);
  for (const int64_t each : {1, 4}) {
    const auto [features, labels] = world.draw(each);
    const auto accuracy = [&](const std::optional<LinearHead>& prompts) {
      return world.accuracy(fit_head(features, labels, 10, prompts).head);
    };
    const LinearHead good = world.prompts(0.2), wrong{good.weight.roll(1, 0), good.bias.roll(1, 0)};
    const double alone = accuracy(std::nullopt);
    EXPECT_GT(accuracy(good), std::max(alone + 0.05, world.accuracy(good) - 0.02)) << each;
    EXPECT_GT(accuracy(wrong), alone - 0.03) << each;
  }
}

TEST(Probe, TheEstimateIsOfSamplesThatItHasNotSeen) {
  const auto [noise, labels] = World(4, 300, 0).draw(50);
  const FittedHead fitted = fit_head(noise, labels, 4, std::nullopt);
  const Estimate estimate = fitted.estimate.value_or(Estimate{1, 0});
  EXPECT_GT(balanced_accuracy(fitted.head(noise).argmax(1), labels).accuracy, 0.7);
  EXPECT_NEAR(estimate.accuracy, 0.25, 3 * estimate.standard_error);
  EXPECT_NEAR(estimate.standard_error, 0.03, 0.005);
  EXPECT_FALSE(fit_head(noise.slice(0, 0, 200, 50), labels.slice(0, 0, 200, 50), 4, std::nullopt).estimate);
}

TEST(Probe, EqualPicturesAndClassesWithoutAnyGiveAFiniteHead) {
  const World world(3, 8, 2);
  const auto [features, labels] = world.draw({5, 0, 5});
  const LinearHead head = fit_head(features, labels, 3, std::nullopt).head;
  EXPECT_TRUE(head(features).argmax(1).equal(labels));
  EXPECT_TRUE(fit_head(features.mul(0).add(1), labels, 3, std::nullopt).head(features).isfinite().all().item<bool>());
}

}  // namespace diptych::testing
