#include "losses/sigmoid.h"

#include <ATen/ops/softplus.h>

namespace diptych {

SigmoidLoss::SigmoidLoss(PairLogits logits, at::Tensor logit_bias)
    : logits_(std::move(logits)), bias_(std::move(logit_bias)), value_(bias_.new_zeros({})) {
  for (const PairLogits::Tile& tile : logits_.tiles()) value_.add_(at::softplus(errors(tile)).sum());
  logits_.group().all_reduce(value_.div_(logits_.columns()));
}

PairGradients SigmoidLoss::gradients(const at::Tensor& weight) const {
  const at::Tensor share = weight.div(logits_.columns());
  const at::Tensor dbias = bias_.new_zeros({});
  PairGradients grads = logits_.gradients(share, [&](const PairLogits::Tile& tile) {
    at::Tensor dlogits = errors(tile).sigmoid_();
    dlogits.diagonal(tile.diagonal).neg_();
    dbias.add_(dlogits.sum());
    return dlogits;
  });
  grads.logit_bias = dbias.mul_(share);
  return grads;
}

at::Tensor SigmoidLoss::errors(const PairLogits::Tile& tile) const {
  const at::Tensor odds = logits_.in(tile).add_(bias_);
  odds.diagonal(tile.diagonal).neg_();
  return odds.clamp_min_(PairLogits::kLeastLogProbability);
}

}  // namespace diptych
