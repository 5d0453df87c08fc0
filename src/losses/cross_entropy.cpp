#include "losses/cross_entropy.h"

#include <ATen/ops/stack.h>

namespace diptych {

CrossEntropy cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing) {
  const at::Tensor log_p = logits.detach().log_softmax(1);
  const at::Tensor smoothed = targets.mul(1 - smoothing).add_(smoothing / static_cast<double>(logits.size(1)));
  const at::Tensor right = targets.gather(1, log_p.argmax(1, /*keepdim=*/true));
  return {at::stack({smoothed.mul(log_p).sum().neg(), right.sum()}), log_p.exp().sub_(smoothed)};
}

}  // namespace diptych
