#include "losses/contrastive.h"

#include <cmath>

namespace diptych {

ContrastiveLoss::ContrastiveLoss(const at::Tensor& images, const at::Tensor& texts, const at::Tensor& logit_scale,
                                 int64_t logits_per_band)
    : band_rows_(std::max<int64_t>(1, logits_per_band / texts.size(0))),
      scale_(logit_scale.exp()),
      scaled_images_(images.detach().mul(scale_)),
      texts_(texts.detach()),
      row_lse_(texts.new_empty(texts.size(0))),
      column_lse_(texts.new_full(texts.size(0), -INFINITY)) {
  const at::Tensor matches = texts_.new_empty(texts_.size(0));
  for (int64_t first = 0; first < texts_.size(0); first += band_rows_) {
    const auto band = [&](const at::Tensor& x) { return x.slice(0, first, first + band_rows_); };
    const at::Tensor logits = band(scaled_images_).mm(texts_.t());
    band(matches).copy_(logits.diagonal(first));
    band(row_lse_).copy_(logits.logsumexp(1));
    column_lse_ = column_lse_.logaddexp(logits.logsumexp(0));
  }
  value_ = row_lse_.sub(matches).add(column_lse_.sub(matches)).mean().div(2);
}

// dloss/dlogits = (softmax of rows + softmax of columns - 2 * identity) / (2 * batch)
ContrastiveLoss::Gradients ContrastiveLoss::gradients(double weight) const {
  const double share = weight / static_cast<double>(2 * texts_.size(0));
  const at::Tensor dscaled_images = texts_.new_empty(texts_.sizes());
  const at::Tensor dtexts = texts_.new_zeros(texts_.sizes());
  for (int64_t first = 0; first < texts_.size(0); first += band_rows_) {
    const auto band = [&](const at::Tensor& x) { return x.slice(0, first, first + band_rows_); };
    const at::Tensor logits = band(scaled_images_).mm(texts_.t());
    const at::Tensor dlogits = logits.sub(band(row_lse_).unsqueeze(1)).exp_();
    dlogits.add_(logits.sub_(column_lse_).exp_()).diagonal(first).sub_(2);
    band(dscaled_images).addmm_(dlogits, texts_, /*beta=*/0, share);
    dtexts.addmm_(dlogits.t(), band(scaled_images_), /*beta=*/1, share);
  }
  const at::Tensor dlogit_scale = dscaled_images.mul(scaled_images_).sum();
  return {.images = dscaled_images.mul_(scale_), .texts = dtexts, .logit_scale = dlogit_scale};
}

}  // namespace diptych
