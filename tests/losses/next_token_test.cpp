#include "losses/next_token.h"

#include <ATen/ops/cross_entropy_loss.h>

#include "device/transfer.h"
#include "support/bare_model.h"
#include "support/tensors.h"

namespace diptych::testing {

TEST(NextTokenLoss, AgreesWithAutogradOverSeveralParts) {
  BareModel model;
  Parameter& projection = model.declare("projection", {7, 23}, Init::normal(1));
  projection.use_as_matrix(model.runtime(), Arithmetic::kNoIntegers);
  model.store.initialize(0);
  model.store.make_trainable();
  std::vector<int32_t> labels(1100);
  for (int32_t i = 0; int32_t& label : labels) label = i++ * 5 % 23;
  const at::Tensor hidden = random_floats({std::ssize(labels), 7}), hidden64 = exact(hidden);
  const at::Tensor projection64 = exact(projection.value());
  const at::Tensor expected =
      at::cross_entropy_loss(hidden64.mm(projection64), to_device(labels, at::kCPU), {}, at::Reduction::None);
  expected.sum().mul(3).backward();

  const NextTokenLoss loss = next_token_loss(hidden, projection, labels, hidden.new_full({}, 3));
  EXPECT_TRUE(close(loss.losses, expected));
  EXPECT_TRUE(close(loss.dhidden, hidden64.grad()));
  EXPECT_TRUE(close(projection.grad().sum(), projection64.grad()));
}

}  // namespace diptych::testing
