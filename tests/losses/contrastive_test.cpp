#include "losses/contrastive.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>

#include "support/tensors.h"

namespace diptych::testing {

TEST(ContrastiveLoss, AgreesWithAutogradHoweverItIsTiled) {
  for (const int64_t batch : {1, 37}) {
    const at::Tensor images = random_floats({batch, 9}, 0.3), texts = random_floats({batch, 9}, 0.3);
    const at::Tensor logit_scale = random_floats({}).fill_(2.5);
    const at::Tensor images64 = exact(images), texts64 = exact(texts), scale64 = exact(logit_scale);
    const at::Tensor logits = images64.mm(texts64.t()).mul(scale64.exp());
    const at::Tensor labels = at::arange(batch);
    const at::Tensor expected =
        at::cross_entropy_loss(logits, labels).add(at::cross_entropy_loss(logits.t(), labels)).div(2);
    expected.mul(3).backward();
    for (const int64_t tile_side : {1, 5, 37, 1 << 20}) {
      const ContrastiveLoss loss(images, texts, logit_scale, tile_side);
      const ContrastiveLoss::Gradients grads = loss.gradients(3);
      EXPECT_TRUE(close(loss.value(), expected));
      EXPECT_TRUE(close(grads.images, images64.grad()));
      EXPECT_TRUE(close(grads.texts, texts64.grad()));
      EXPECT_TRUE(close(grads.logit_scale, scale64.grad()));
    }
  }
}

}  // namespace diptych::testing
