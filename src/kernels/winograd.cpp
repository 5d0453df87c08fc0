#include "kernels/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// The weights' planes are four times their size, so they are made where they are used, a block at a time, and again for
// each group of tiles. With AVX-512, that block and a panel of the group's results just fit an L2 cache of 1 MB.
constexpr int64_t kBlockChannels = 64;
constexpr int64_t kGroupTiles = 132;

// One group of tiles, and its working memory.
template <class Scheme>
class TileGroup {
 public:
  TileGroup(const Winograd& args, const TileRange& tiles, Scratch<float>& scratch)
      : a_(args), tiles_(tiles), depth_(args.unknown == Unknown::kX ? args.y.channels : args.x.channels) {
    weights_ = planes(kBlockChannels, tile_columns());
    panel_ = planes(tiles.count, tile_columns());
    blocks_ = planes(tiles.count, kBlockChannels);
    const int64_t all_blocks = ceil_div(depth_, kBlockChannels) * blocks_.plane_step;
    weights_.data = scratch.reserve(kPlanes * (weights_.plane_step + panel_.plane_step + all_blocks));
    panel_.data = weights_[kPlanes].data;
    blocks_.data = panel_[kPlanes].data;
  }

  void run() const {
    for (int64_t k = 0; k < depth_; k += kBlockChannels) {
      if (a_.unknown == Unknown::kX) {
        Y::to_planes(a_.y, channels(k, block_size(k)), block(k));
      } else {
        X::to_planes(a_.x, channels(k, block_size(k)), block(k));
      }
    }
    for (int64_t first = a_.first; first < a_.end; first += tile_columns()) {
      if (a_.unknown == Unknown::kY) find_y(first);
      if (a_.unknown == Unknown::kX) find_x(first);
      if (a_.unknown == Unknown::kWeight) find_weight(first);
    }
  }

 private:
  using X = Tiling<Scheme::kX, true>;
  using Y = Tiling<Scheme::kY, false>;
  using W = Weights<Scheme::kWeight>;
  static constexpr int64_t kPlanes = Scheme::kX.size() * Scheme::kX.size();

  // A spare line keeps the planes in different sets of the caches.
  static Planes planes(int64_t rows, int64_t columns) { return {nullptr, rows * columns + kWordsPerLine, columns}; }

  int64_t block_size(int64_t k) const { return std::min(kBlockChannels, depth_ - k); }
  Planes block(int64_t k) const {
    return {blocks_[k / kBlockChannels * kPlanes].data, blocks_.plane_step, blocks_.row_step};
  }
  TileRange channels(int64_t first, int64_t count) const {
    return {tiles_.down, tiles_.across, tiles_.first, tiles_.count, first, count};
  }
  Rows<float> weight(int64_t output, int64_t input) const {
    return Rows<float>{a_.weight, a_.x.channels * kTaps}.from(output, input * kTaps);
  }

  void find_y(int64_t first) const {
    for (int64_t k = 0; k < depth_; k += kBlockChannels) {
      W::to_planes(weight(first, k), block_size(k), weights_);
      multiply_by_weights(k);
    }
    Y::from_planes(a_.y, channels(first, tile_columns()), panel_);
  }

  void find_x(int64_t first) const {
    for (int64_t k = 0; k < depth_; k += kBlockChannels) {
      W::to_transposed_planes(weight(k, first), block_size(k), weights_);
      multiply_by_weights(k);
    }
    X::from_planes(a_.x, channels(first, tile_columns()), panel_);
  }

  void find_weight(int64_t first) const {
    Y::to_planes(a_.y, channels(first, tile_columns()), panel_);
    for (int64_t k = 0; k < depth_; k += kBlockChannels) {
      multiply_planes(block(k), {.depth = tiles_.count, .a_row_step = 1, .a_column_step = kBlockChannels},
                      block_size(k), panel_, weights_, /*adds=*/false);
      W::from_planes(weight(first, k), block_size(k), weights_);
    }
  }

  void multiply_by_weights(int64_t k) const {
    multiply_planes(block(k), {.depth = block_size(k), .a_row_step = kBlockChannels, .a_column_step = 1}, tiles_.count,
                    weights_, panel_, /*adds=*/k > 0);
  }

  // c = a * b in each plane, where `tile` has the depth and the layout of a.
  static void multiply_planes(const Planes& a, Tile tile, int64_t rows, const Planes& b, const Planes& c, bool adds) {
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      tile.b = {b[plane].data, b.row_step};
      for (int64_t i = 0, count = 0; i < rows; i += count) {
        count = next_tile_rows(rows - i, kTileRows);
        tile.a = a[plane].data + i * tile.a_row_step;
        tile.c = c[plane].from(i);
        tile.start = {adds ? tile.c.data : nullptr, c.row_step};
        tile.ahead = a[plane + 1].data + i * tile.depth;
        multiply_tile(count, tile);
      }
    }
  }

  Winograd a_;
  TileRange tiles_;
  int64_t depth_;
  Planes weights_{};  // [block of channels, panel]
  Planes panel_{};    // [tiles, panel]
  Planes blocks_{};   // [tiles, block of channels], for each block of the known image in turn
};

void winograd(const Winograd& args) {
  thread_local Scratch<float> scratch;
  TileRange tiles{.down = ceil_div(args.x.height, kWinogradTileSide),
                  .across = ceil_div(args.x.width, kWinogradTileSide)};
  const int64_t all = args.images * tiles.down * tiles.across;
  for (int64_t groups = ceil_div(all, kGroupTiles); groups > 0; --groups, tiles.first += tiles.count) {
    tiles.count = (all - tiles.first) / groups;
    if (args.stride == 1) {
      TileGroup<UnitStride>(args, tiles, scratch).run();
    } else {
      TileGroup<DoubleStride>(args, tiles, scratch).run();
    }
  }
}

bool suits_winograd(int64_t channels) {
  return channels > 0 && channels % tile_columns() == 0 && kBlockChannels % tile_columns() == 0;
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(winograd);
HWY_EXPORT(suits_winograd);

void winograd(const Winograd& args) { HWY_DYNAMIC_DISPATCH(winograd)(args); }
bool suits_winograd(int64_t channels) { return HWY_DYNAMIC_DISPATCH(suits_winograd)(channels); }

}  // namespace diptych::kernels
#endif
