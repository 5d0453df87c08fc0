#include <ATen/ops/eye.h>
#include <ATen/ops/log_sigmoid.h>

#include "losses/contrastive.h"
#include "losses/sigmoid.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace diptych::testing {
namespace {

struct Embeddings {
  at::Tensor images = random_floats({39, 9}, 0.3), texts = random_floats({39, 9}, 0.3);
  at::Tensor scale = random_floats({}).fill_(2.5);
  at::Tensor images64 = exact(images), texts64 = exact(texts), scale64 = exact(scale);

  at::Tensor exact_logits() const { return images64.mm(texts64.t()).mul(scale64.exp()); }
  PairLogits logits(const Group& group, int64_t tile_side) const {
    return {group.own_slice(images), group.own_slice(texts), scale, group, tile_side};
  }

  // Of three times the loss, as `expected` has been taken back.
  template <class Loss>
  PairGradients expect_gradients(const Loss& loss, const at::Tensor& expected, const Group& group) const {
    PairGradients grads = loss.gradients(loss.value().new_full({}, 3));
    group.all_reduce(grads.logit_scale);
    EXPECT_TRUE(close(loss.value(), expected));
    EXPECT_TRUE(close(group.all_gather(grads.images), images64.grad()));
    EXPECT_TRUE(close(group.all_gather(grads.texts), texts64.grad()));
    EXPECT_TRUE(close(grads.logit_scale, scale64.grad()));
    return grads;
  }
};

void however_split(const std::function<void(const Group&, int64_t tile_side)>& check) {
  for (const int64_t tile_side : {5, 100}) {
    check({}, tile_side);
    on_ranks(3, [&](const Group& group) { check(group, tile_side); });
  }
}

}  // namespace

TEST(SigmoidLoss, AgreesWithAutogradHoweverItIsSplit) {
  const Embeddings pairs;
  const at::Tensor bias = random_floats({}).fill_(-4), bias64 = exact(bias);
  const at::Tensor expected =
      at::log_sigmoid(pairs.exact_logits().add(bias64).mul(at::eye(39).mul(2).sub(1))).sum().div(-39);
  expected.mul(3).backward();
  however_split([&](const Group& group, int64_t tile_side) {
    const PairGradients grads =
        pairs.expect_gradients(SigmoidLoss(pairs.logits(group, tile_side), bias), expected, group);
    group.all_reduce(grads.logit_bias);
    EXPECT_TRUE(close(grads.logit_bias, bias64.grad()));
  });
}

TEST(DistillationLoss, AgreesWithAutogradHoweverItIsSplit) {
  const Embeddings pairs, taught;
  const at::Tensor own = pairs.exact_logits(), theirs = taught.exact_logits().detach();
  const at::Tensor expected =
      theirs.softmax(1).mul(own.log_softmax(1)).add(theirs.softmax(0).mul(own.log_softmax(0))).sum().div(-2 * 39);
  expected.mul(3).backward();
  however_split([&](const Group& group, int64_t tile_side) {
    const ContrastiveLoss student(pairs.logits(group, tile_side)), teacher(taught.logits(group, tile_side));
    pairs.expect_gradients(DistillationLoss(student, teacher), expected, group);
  });
}

}  // namespace diptych::testing
