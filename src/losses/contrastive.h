#pragma once

#include "dist/group.h"

namespace diptych {

// CLIP's loss: the mean of the image-to-text and text-to-image cross-entropies over exp(logit_scale) * images * texts'.
// The logits are made a square tile at a time, once for the value and once for the gradients, so memory is linear in
// the batch. The batch is that of all ranks: each takes its own images against every text.
class ContrastiveLoss {
 public:
  static constexpr int64_t kTileSide = 1536;  // 9 MB, so that a tile and its exponentials stay in the L3 cache.
  static constexpr int64_t kAcceleratorTileSide = 4096;  // 64 MB, so that each kernel outlasts its launch.

  struct Gradients {
    at::Tensor images, texts;  // Of this rank's rows, whole.
    at::Tensor logit_scale;    // This rank's part of the sum.
  };

  // `images` and `texts` are [batch, dim], as many on every rank, and row i of one belongs to row i of the other.
  ContrastiveLoss(const at::Tensor& images, const at::Tensor& texts, const at::Tensor& logit_scale, Group group = {},
                  std::optional<int64_t> tile_side = std::nullopt);

  const at::Tensor& value() const { return value_; }

  // Of the loss times `weight`, a scalar.
  Gradients gradients(const at::Tensor& weight) const;

 private:
  // Calls `work(rows, columns, logits, diagonal)` for each tile. It may overwrite the logits. The pairs that belong
  // together lie on that diagonal of the tile, which may be empty.
  template <class Work>
  void for_each_tile(const Work& work) const;

  Group group_;
  int64_t tile_side_;
  at::Tensor scale_;
  at::Tensor scaled_images_;
  at::Tensor texts_;    // Of all ranks.
  at::Tensor row_lse_;  // The log-sum-exp of each image's logits.
  at::Tensor column_lse_;
  at::Tensor value_;
};

}  // namespace diptych
