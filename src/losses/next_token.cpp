#include "losses/next_token.h"

#include "device/transfer.h"
#include "losses/pair_logits.h"
#include "ops/matmul.h"

namespace diptych {
namespace {

// With CLIP's vocabulary their logits take 100 MB, as the projection does, which each pass over them reads twice.
constexpr int64_t kRowsAtOnce = 512;

}  // namespace

NextTokenLoss next_token_loss(const at::Tensor& hidden, Parameter& projection, std::span<const int32_t> labels,
                              const at::Tensor& weight) {
  const at::Tensor& matrix = projection.matrix().values();
  const at::ScalarType type = projection.matrix().type();
  const at::Tensor rows = hidden.detach().to(type);
  const at::Tensor targets = to_device(labels, hidden.device()).unsqueeze(1);
  NextTokenLoss result{.losses = hidden.new_empty(rows.size(0)),
                       .dhidden = weight.defined() ? hidden.new_empty(hidden.sizes()) : at::Tensor()};
  for (int64_t first = 0; first < rows.size(0); first += kRowsAtOnce) {
    const auto part = [first](const at::Tensor& x) { return x.slice(0, first, first + kRowsAtOnce); };
    const at::Tensor log_probabilities = ops::matmul(part(rows), matrix).log_softmax(1, at::kFloat);
    const at::Tensor right = log_probabilities.gather(1, part(targets));
    part(result.losses).copy_(right.squeeze(1).neg());
    if (!weight.defined()) continue;
    log_probabilities.clamp_min_(PairLogits::kLeastLogProbability).exp_().scatter_(1, part(targets), right.expm1());
    const at::Tensor dlogits = log_probabilities.mul_(weight).to(type);
    if (projection.is_trained()) projection.grad().add_product(part(rows).t(), dlogits);
    ops::matmul_into(part(result.dhidden), dlogits, matrix.t());
  }
  return result;
}

}  // namespace diptych
