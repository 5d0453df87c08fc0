#pragma once

#include "dist/group.h"

namespace diptych {

struct PairGradients {
  at::Tensor images, texts;  // Of this rank's rows, whole.
  at::Tensor logit_scale;    // This rank's part of the sum, as is the next.
  at::Tensor logit_bias;     // Undefined for a loss that it does not change.
};

// exp(logit_scale) * images * texts' for the batch of all ranks, of which each takes its own images against every text.
// They are made a square tile at a time, once for a loss and once for its gradients, so memory is linear in the batch.
class PairLogits {
 public:
  static constexpr int64_t kTileSide = 1536;  // 9 MB, so that a tile and its exponentials stay in the L3 cache.
  static constexpr int64_t kAcceleratorTileSide = 4096;  // 64 MB, so that each kernel outlasts its launch.

  // Below this, a probability or its products would be subnormal, which is many times slower and counts for nothing.
  static constexpr double kLeastLogProbability = -60;

  // A range of the batch.
  struct Part {
    int64_t first, end;
    at::Tensor of(const at::Tensor& x) const { return x.slice(0, first, end); }
  };

  struct Tile {
    Part rows, columns;
    int64_t diagonal;  // On which the pairs that belong together lie. It may be empty.
  };

  // `images` and `texts` are [batch, dim], as many on every rank, and row i of one belongs to row i of the other.
  PairLogits(const at::Tensor& images, const at::Tensor& texts, const at::Tensor& logit_scale, Group group = {},
             std::optional<int64_t> tile_side = std::nullopt);

  // `ids` is int64 [batch, 2], for each row's image and its caption. Rows that have either in common are then not each
  // other's negatives. A collective.
  void mask_duplicates(const at::Tensor& ids) { ids_ = group_.all_gather(ids); }

  const Group& group() const { return group_; }
  int64_t rows() const { return scaled_images_.size(0); }
  int64_t columns() const { return texts_.size(0); }
  at::Tensor filled(int64_t size, double value) const { return texts_.new_full(size, value); }

  std::vector<Tile> tiles() const;
  at::Tensor in(const Tile& tile) const;  // A new tensor.

  // Of a loss whose gradient in each tile is `share`, a scalar, times what `dlogits` gives.
  PairGradients gradients(const at::Tensor& share, const std::function<at::Tensor(const Tile&)>& dlogits) const;

 private:
  Group group_;
  int64_t tile_side_;
  at::Tensor scale_;
  at::Tensor scaled_images_;
  at::Tensor texts_;  // Of all ranks, as is the next, which may be undefined.
  at::Tensor ids_;
};

}  // namespace diptych
