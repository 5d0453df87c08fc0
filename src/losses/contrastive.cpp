#include "losses/contrastive.h"

#include <cmath>

#include "ops/matmul.h"

namespace diptych {
namespace {

// A range of the batch.
struct Part {
  int64_t first, end;
  at::Tensor of(const at::Tensor& x) const { return x.slice(0, first, end); }
};

// Below this, a probability or its products would be subnormal, which is many times slower and counts for nothing.
constexpr double kLeastLogProbability = -60;

at::Tensor exp_of_difference(const at::Tensor& logits, const at::Tensor& reference) {
  return logits.sub(reference).clamp_min_(kLeastLogProbability).exp_();
}

// lse = log(exp(lse) + the sum of exp(logits) along `dim`)
void add_to_lse(const at::Tensor& lse, const at::Tensor& logits, int64_t dim) {
  const at::Tensor peak = logits.amax(dim);
  lse.copy_(lse.logaddexp(exp_of_difference(logits, peak.unsqueeze(dim)).sum(dim).log_().add_(peak)));
}

// lse = log(the sum of exp(lse) over the ranks)
void join_lse(const at::Tensor& lse, const Group& group) {
  const at::Tensor peak = lse.clone();
  group.max(peak);
  lse.copy_(exp_of_difference(lse, peak));
  group.sum(lse);
  lse.log_().add_(peak);
}

}  // namespace

template <class Work>
void ContrastiveLoss::for_each_tile(const Work& work) const {
  const int64_t own = scaled_images_.size(0);
  for (Part rows{0, tile_side_}; rows.first < own; rows = {rows.end, rows.end + tile_side_}) {
    for (Part columns{0, tile_side_}; columns.first < texts_.size(0);
         columns = {columns.end, columns.end + tile_side_}) {
      work(rows, columns, ops::matmul(rows.of(scaled_images_), columns.of(texts_).t()),
           group_.rank() * own + rows.first - columns.first);
    }
  }
}

ContrastiveLoss::ContrastiveLoss(const at::Tensor& images, const at::Tensor& texts, const at::Tensor& logit_scale,
                                 Group group, std::optional<int64_t> tile_side)
    : group_(std::move(group)),
      tile_side_(tile_side.value_or(images.is_cpu() ? kTileSide : kAcceleratorTileSide)),
      scale_(logit_scale.exp()),
      scaled_images_(images.detach().mul(scale_)),
      texts_(group_.gather(texts.detach())),
      row_lse_(texts_.new_full(images.size(0), -INFINITY)),
      column_lse_(texts_.new_full(texts_.size(0), -INFINITY)) {
  const at::Tensor matches = texts_.new_empty(images.size(0));
  for_each_tile([&](Part rows, Part columns, const at::Tensor& logits, int64_t diagonal) {
    const at::Tensor found = logits.diagonal(diagonal);
    if (found.numel() > 0) rows.of(matches).narrow(0, std::max<int64_t>(0, -diagonal), found.size(0)).copy_(found);
    add_to_lse(rows.of(row_lse_), logits, 1);
    add_to_lse(columns.of(column_lse_), logits, 0);
  });
  if (group_.size() > 1) join_lse(column_lse_, group_);
  value_ = row_lse_.sub(matches).add(group_.own_slice(column_lse_).sub(matches)).mean().div(2 * group_.size());
  group_.sum(value_);
}

// dloss/dlogits = (softmax of rows + softmax of columns - 2 * identity) / (2 * batch)
ContrastiveLoss::Gradients ContrastiveLoss::gradients(const at::Tensor& weight) const {
  const at::Tensor dscaled_images = texts_.new_zeros(scaled_images_.sizes());
  const at::Tensor dtexts = texts_.new_zeros(texts_.sizes());
  const auto add_product = [](const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
    ops::matmul_into(sum, a, b, sum);
  };
  for_each_tile([&](Part rows, Part columns, const at::Tensor& logits, int64_t diagonal) {
    const at::Tensor dlogits = exp_of_difference(logits, rows.of(row_lse_).unsqueeze(1));
    dlogits.add_(logits.sub_(columns.of(column_lse_)).clamp_min_(kLeastLogProbability).exp_());
    dlogits.diagonal(diagonal).sub_(2);
    add_product(rows.of(dscaled_images), dlogits, columns.of(texts_));
    add_product(columns.of(dtexts), dlogits.t(), rows.of(scaled_images_));
  });
  group_.sum(dtexts);
  const at::Tensor share = weight.div(2 * texts_.size(0));
  const at::Tensor dlogit_scale = dscaled_images.mul_(share).mul(scaled_images_).sum();
  return {.images = dscaled_images.mul_(scale_),
          .texts = group_.own_slice(dtexts).mul_(share),
          .logit_scale = dlogit_scale};
}

}  // namespace diptych
