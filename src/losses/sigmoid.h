#pragma once

#include "losses/pair_logits.h"

namespace diptych {

// SigLIP's loss: every image and text are a binary decision on their logit plus a bias. The sum is divided by the
// batch.
class SigmoidLoss {
 public:
  SigmoidLoss(PairLogits logits, at::Tensor logit_bias);

  const at::Tensor& value() const { return value_; }

  // Of the loss times `weight`, a scalar.
  PairGradients gradients(const at::Tensor& weight) const;

 private:
  // The log-odds of the wrong answer.
  at::Tensor errors(const PairLogits::Tile& tile) const;

  PairLogits logits_;
  at::Tensor bias_;
  at::Tensor value_;
};

}  // namespace diptych
