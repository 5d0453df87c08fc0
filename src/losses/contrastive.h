#pragma once

#include "losses/pair_logits.h"

namespace diptych {

// CLIP's loss: the mean of the image-to-text and text-to-image cross-entropies.
class ContrastiveLoss {
 public:
  explicit ContrastiveLoss(PairLogits logits);

  const PairLogits& logits() const { return logits_; }
  const at::Tensor& value() const { return value_; }

  // Of the loss times `weight`, a scalar.
  PairGradients gradients(const at::Tensor& weight) const;

  // The softmax of the rows plus that of the columns.
  at::Tensor probabilities(const PairLogits::Tile& tile) const;

  // The sum of the negative logarithms of those two, each weighted by that softmax of `other`.
  at::Tensor cross_entropy(const ContrastiveLoss& other, const PairLogits::Tile& tile) const;

 private:
  // The logarithms of the two softmaxes.
  std::array<at::Tensor, 2> log_probabilities(const PairLogits::Tile& tile) const;

  PairLogits logits_;
  at::Tensor row_lse_;  // The log-sum-exp of each image's logits.
  at::Tensor column_lse_;
  at::Tensor value_;
};

// The same cross-entropies, with a teacher's probabilities in the place of the pairs that belong together. Both
// arguments must outlive it.
class DistillationLoss {
 public:
  DistillationLoss(const ContrastiveLoss& student, const ContrastiveLoss& teacher);

  const at::Tensor& value() const { return value_; }
  PairGradients gradients(const at::Tensor& weight) const;

 private:
  const ContrastiveLoss& student_;
  const ContrastiveLoss& teacher_;
  at::Tensor value_;
};

}  // namespace diptych
