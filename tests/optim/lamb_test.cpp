#include "optim/lamb.h"

#include <gtest/gtest.h>

#include "support/bare_model.h"

namespace diptych::testing {

// Equal terms are the worst for a running sum, whose roundings then all go one way.
TEST(Lamb, NormsKeepTheirDigitsOverTenMillionValues) {
  BareModel model;
  ParameterStore& store = model.store;
  Parameter* weight = &model.declare("weight", {2500, 4001}, Init::constant(0.1));
  store.initialize(0);
  store.make_trainable();
  weight->grad().sum().fill_(0.7);
  const at::Tensor ratios = trust_ratios({weight}, store);
  EXPECT_NEAR(ratios.item<double>() * 7, 1, 1e-6);
}

}  // namespace diptych::testing
