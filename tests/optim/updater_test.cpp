#include "optim/updater.h"

#include <gtest/gtest.h>

#include "support/bare_model.h"

namespace diptych::testing {

TEST(Updater, SkipsOnTheDeviceAndTellsLater) {
  BareModel model({.precision = Precision::kFloat16});
  ParameterStore& store = model.store;
  Parameter& weight = model.declare("weight", {2, 2}, Init::constant(1));
  weight.use_as_matrix(model.runtime(), Arithmetic::kAny);
  store.initialize(0);
  store.make_trainable();
  Updater updater(store, {.eps = 1e-12, .weight_decay = 0});
  std::optional<GradScaler>& scaler = updater.scaler();
  if (!scaler) FAIL();
  scaler->restore(Value::Dict{{"scale", 1.0}, {"_growth_tracker", int64_t{1998}}});

  std::vector<double> scales;
  for (const auto& [loss, grad] : {std::pair{1.0F, 3.0F}, {NAN, NAN}, {1, 3}, {1, -INFINITY}, {1, NAN}, {1, 3}}) {
    store.clear_grads();
    weight.grad().add(updater.loss_scale().mul(grad).expand({2, 2}));
    updater.update(weight.value().new_full({}, loss), /*lr=*/0.125);
    scales.push_back(updater.loss_scale().item<double>());
  }
  using enum Updater::Outcome;
  EXPECT_EQ(updater.take_outcomes(),
            (std::vector{kTaken, kLossNotFinite, kTaken, kScaleTooLarge, kGradientNotFinite, kTaken}));
  EXPECT_EQ(scales, (std::vector{1.0, 1.0, 2.0, 1.0, 0.5, 0.5}));
  // With a constant gradient Adam moves by the rate, but only if the skipped steps have left no trace.
  EXPECT_NEAR(weight.value()[1][1].item<double>(), 1 - 3 * 0.125, 1e-6);
  EXPECT_EQ(weight.matrix().values()[1][1].item<double>(), 1 - 3 * 0.125);
  EXPECT_TRUE(updater.take_outcomes().empty());
}

}  // namespace diptych::testing
