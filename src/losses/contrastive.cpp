#include "losses/contrastive.h"

#include <cmath>

namespace diptych {
namespace {

using Tile = PairLogits::Tile;

at::Tensor exp_in_place(const at::Tensor& x) { return x.clamp_min_(PairLogits::kLeastLogProbability).exp_(); }

at::Tensor exp_of_difference(const at::Tensor& logits, const at::Tensor& reference) {
  return exp_in_place(logits.sub(reference));
}

// lse = log(exp(lse) + the sum of exp(logits) along `dim`)
void add_to_lse(const at::Tensor& lse, const at::Tensor& logits, int64_t dim) {
  const at::Tensor peak = logits.amax(dim);
  lse.copy_(lse.logaddexp(exp_of_difference(logits, peak.unsqueeze(dim)).sum(dim).log_().add_(peak)));
}

// lse = log(the sum of exp(lse) over the ranks)
void join_lse(const at::Tensor& lse, const Group& group) {
  const at::Tensor peak = lse.clone();
  group.all_reduce_max(peak);
  lse.copy_(exp_of_difference(lse, peak));
  group.all_reduce(lse);
  lse.log_().add_(peak);
}

}  // namespace

ContrastiveLoss::ContrastiveLoss(PairLogits logits)
    : logits_(std::move(logits)),
      row_lse_(logits_.filled(logits_.rows(), -INFINITY)),
      column_lse_(logits_.filled(logits_.columns(), -INFINITY)) {
  const Group& group = logits_.group();
  const at::Tensor matches = logits_.filled(logits_.rows(), 0);
  for (const Tile& tile : logits_.tiles()) {
    const at::Tensor part = logits_.in(tile);
    const at::Tensor found = part.diagonal(tile.diagonal);
    if (found.numel() > 0)
      tile.rows.of(matches).narrow(0, std::max<int64_t>(0, -tile.diagonal), found.size(0)).copy_(found);
    add_to_lse(tile.rows.of(row_lse_), part, 1);
    add_to_lse(tile.columns.of(column_lse_), part, 0);
  }
  if (group.size() > 1) join_lse(column_lse_, group);
  value_ = row_lse_.sub(matches).add(group.own_slice(column_lse_).sub(matches)).mean().div(2 * group.size());
  group.all_reduce(value_);
}

// dloss/dlogits = (softmax of rows + softmax of columns - 2 * identity) / (2 * batch)
PairGradients ContrastiveLoss::gradients(const at::Tensor& weight) const {
  return logits_.gradients(weight.div(2 * logits_.columns()), [this](const Tile& tile) {
    at::Tensor dlogits = probabilities(tile);
    dlogits.diagonal(tile.diagonal).sub_(2);
    return dlogits;
  });
}

std::array<at::Tensor, 2> ContrastiveLoss::log_probabilities(const Tile& tile) const {
  const at::Tensor part = logits_.in(tile);
  return {part.sub(tile.rows.of(row_lse_).unsqueeze(1)), part.sub_(tile.columns.of(column_lse_))};
}

at::Tensor ContrastiveLoss::probabilities(const Tile& tile) const {
  const auto [by_row, by_column] = log_probabilities(tile);
  return exp_in_place(by_row).add_(exp_in_place(by_column));
}

at::Tensor ContrastiveLoss::cross_entropy(const ContrastiveLoss& other, const Tile& tile) const {
  const auto [by_row, by_column] = log_probabilities(tile);
  const auto [row_targets, column_targets] = other.log_probabilities(tile);
  return by_row.mul_(exp_in_place(row_targets)).addcmul_(by_column, exp_in_place(column_targets)).sum().neg();
}

DistillationLoss::DistillationLoss(const ContrastiveLoss& student, const ContrastiveLoss& teacher)
    : student_(student), teacher_(teacher), value_(student.value().new_zeros({})) {
  const PairLogits& logits = student.logits();
  for (const Tile& tile : logits.tiles()) value_.add_(student.cross_entropy(teacher, tile));
  logits.group().all_reduce(value_.div_(2 * logits.columns()));
}

PairGradients DistillationLoss::gradients(const at::Tensor& weight) const {
  return student_.logits().gradients(weight.div(2 * student_.logits().columns()), [this](const Tile& tile) {
    return student_.probabilities(tile).sub_(teacher_.probabilities(tile));
  });
}

}  // namespace diptych
