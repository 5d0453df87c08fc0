#include "losses/pair_logits.h"

#include "ops/matmul.h"

namespace diptych {

PairLogits::PairLogits(const at::Tensor& images, const at::Tensor& texts, const at::Tensor& logit_scale, Group group,
                       std::optional<int64_t> tile_side)
    : group_(std::move(group)),
      tile_side_(tile_side.value_or(images.is_cpu() ? kTileSide : kAcceleratorTileSide)),
      scale_(logit_scale.exp()),
      scaled_images_(images.detach().mul(scale_)),
      texts_(group_.all_gather(texts.detach())) {}

std::vector<PairLogits::Tile> PairLogits::tiles() const {
  std::vector<Tile> all;
  for (int64_t row = 0; row < rows(); row += tile_side_) {
    for (int64_t column = 0; column < columns(); column += tile_side_) {
      all.push_back({{row, row + tile_side_}, {column, column + tile_side_}, group_.rank() * rows() + row - column});
    }
  }
  return all;
}

at::Tensor PairLogits::in(const Tile& tile) const {
  at::Tensor logits = ops::matmul(tile.rows.of(scaled_images_), tile.columns.of(texts_).t());
  if (!ids_.defined()) return logits;
  constexpr double kMasked = -1e4;  // Finite, since a row of a tile may have nothing else.
  const at::Tensor own = tile.rows.of(group_.own_slice(ids_)).t().unsqueeze(2), all = tile.columns.of(ids_).t();
  const at::Tensor are_duplicates = own[0].eq(all[0]).logical_or_(own[1].eq(all[1]));
  are_duplicates.diagonal(tile.diagonal).fill_(false);
  return logits.masked_fill_(are_duplicates, kMasked);
}

PairGradients PairLogits::gradients(const at::Tensor& share,
                                    const std::function<at::Tensor(const Tile&)>& dlogits) const {
  const at::Tensor dscaled_images = texts_.new_zeros(scaled_images_.sizes());
  const at::Tensor dtexts = texts_.new_zeros(texts_.sizes());
  const auto add_product = [](const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
    ops::matmul_into(sum, a, b, sum);
  };
  for (const Tile& tile : tiles()) {
    const at::Tensor grad = dlogits(tile);
    add_product(tile.rows.of(dscaled_images), grad, tile.columns.of(texts_));
    add_product(tile.columns.of(dtexts), grad.t(), tile.rows.of(scaled_images_));
  }
  const auto own_dtexts = group_.start_reduce_scatter(dtexts);
  const at::Tensor dlogit_scale = dscaled_images.mul_(share).mul(scaled_images_).sum();
  return {.images = dscaled_images.mul_(scale_), .texts = own_dtexts().mul_(share), .logit_scale = dlogit_scale};
}

}  // namespace diptych
