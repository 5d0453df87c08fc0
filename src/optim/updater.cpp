#include "optim/updater.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "device/transfer.h"

namespace diptych {

Updater::Updater(ParameterStore& store, const UpdateRule& options, std::optional<double> max_norm)
    : store_(store), max_norm_(max_norm), optimizer_(store, options), one_(store.flat_values().new_ones({})) {
  if (options.method == Method::kTimmLamb) max_norm_ = std::min(max_norm.value_or(INFINITY), kTimmLambMaxNorm);
  if (store.runtime().precision == Precision::kFloat16) scaler_.emplace(store.runtime().device);
}

// The loss and the gradients are the same on every rank, and so is what is decided from them.
void Updater::update(const at::Tensor& loss, double lr) {
  const at::Tensor size = max_norm_ ? store_.grad_norm() : store_.largest(store_.flat_grads());
  records_.push_back(at::stack({loss, size, loss_scale()}));
  const at::Tensor has_loss = loss.isfinite();
  const at::Tensor is_taken = has_loss.logical_and(size.isfinite());

  const at::Tensor grad_scale = loss_scale().reciprocal();
  if (max_norm_) grad_scale.mul_(size.mul(grad_scale).add_(1e-6).reciprocal_().mul_(*max_norm_).clamp_max_(1));
  optimizer_.step(lr, grad_scale.masked_fill_(is_taken.logical_not(), NAN));
  if (scaler_) scaler_->update(is_taken, has_loss.logical_xor(is_taken));
}

std::vector<Updater::Outcome> Updater::take_outcomes() {
  if (records_.empty()) return {};
  const std::vector<float> records = to_vector<float>(at::cat(std::exchange(records_, {})));
  std::vector<Outcome> outcomes;
  for (size_t i = 0; i < records.size(); i += 3) {
    const float loss = records[i], size = records[i + 1], scale = records[i + 2];
    outcomes.push_back(!std::isfinite(loss)  ? Outcome::kLossNotFinite
                       : std::isfinite(size) ? Outcome::kTaken
                       : scale > 1           ? Outcome::kScaleTooLarge
                                             : Outcome::kGradientNotFinite);
  }
  return outcomes;
}

}  // namespace diptych
