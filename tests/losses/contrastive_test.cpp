#include "losses/contrastive.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>

#include "support/ranks.h"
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
      const ContrastiveLoss loss({images, texts, logit_scale, {}, tile_side});
      const PairGradients grads = loss.gradients(loss.value().new_full({}, 3));
      EXPECT_TRUE(close(loss.value(), expected));
      EXPECT_TRUE(close(grads.images, images64.grad()));
      EXPECT_TRUE(close(grads.texts, texts64.grad()));
      EXPECT_TRUE(close(grads.logit_scale, scale64.grad()));
    }
  }
}

TEST(ContrastiveLoss, IsTheSameOverRanks) {
  const at::Tensor images = random_floats({39, 9}, 0.3), texts = random_floats({39, 9}, 0.3);
  const at::Tensor logit_scale = random_floats({}).fill_(4.6);
  const ContrastiveLoss whole({images, texts, logit_scale});
  const PairGradients expected = whole.gradients(whole.value().new_ones({}));
  // A probability is exp(logit - log-sum-exp). In each of the two runs, each of those is rounded to half a unit in the
  // last place of a number as large as the largest logit. The exponential makes that a relative error.
  const double largest_logit = images.mm(texts.t()).abs().max().mul(logit_scale.exp()).item<double>();
  const double tolerance = 2 * std::numeric_limits<float>::epsilon() * largest_logit;
  on_ranks(3, [&](const Group& group) {
    for (const int64_t tile_side : {4, 13, 100}) {
      const ContrastiveLoss loss({group.own_slice(images), group.own_slice(texts), logit_scale, group, tile_side});
      const PairGradients grads = loss.gradients(loss.value().new_ones({}));
      group.all_reduce(grads.logit_scale);
      EXPECT_TRUE(close(loss.value(), whole.value()));
      EXPECT_TRUE(close(group.all_gather(grads.images), expected.images, tolerance));
      EXPECT_TRUE(close(group.all_gather(grads.texts), expected.texts, tolerance));
      EXPECT_TRUE(close(grads.logit_scale, expected.logit_scale, tolerance));
    }
  });
}

}  // namespace diptych::testing
