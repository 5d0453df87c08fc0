#pragma once

#include <ATen/core/Tensor.h>

namespace diptych {

// CLIP's loss: the mean of the image-to-text and text-to-image cross-entropies over exp(logit_scale) * images * texts'.
// The logits are made a square tile at a time, once for the value and once for the gradients, so memory is linear in
// the batch.
class ContrastiveLoss {
 public:
  static constexpr int64_t kTileSide = 1536;  // 9 MB, so that a tile and its exponentials stay in the L3 cache.

  struct Gradients {
    at::Tensor images, texts, logit_scale;
  };

  // `images` and `texts` are [batch, dim], and row i of one belongs to row i of the other.
  ContrastiveLoss(const at::Tensor& images, const at::Tensor& texts, const at::Tensor& logit_scale,
                  int64_t tile_side = kTileSide);

  const at::Tensor& value() const { return value_; }

  // Of `weight` times the loss.
  Gradients gradients(double weight = 1) const;

 private:
  // Calls `work(rows, columns, logits)` for each tile. It may overwrite the logits.
  template <class Work>
  void for_each_tile(const Work& work) const;

  int64_t tile_side_;
  at::Tensor scale_;
  at::Tensor scaled_images_;
  at::Tensor texts_;
  at::Tensor row_lse_;  // The log-sum-exp of each image's logits.
  at::Tensor column_lse_;
  at::Tensor value_;
};

}  // namespace diptych
