#include "models/naflex/naflex.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/eye.h>

#include <cmath>

#include "device/transfer.h"
#include "nn/embedding.h"
#include "ops/to_patches.h"

namespace diptych {
namespace {

const Init kNaFlexInit = Init::normal(0.02);

// [to, from]: how much of each row of a table goes into each row of the resized one.
std::vector<float> resizing_weights(int64_t from, int64_t to, Interpolation interpolation) {
  const at::Tensor identity = at::eye(from, at::kFloat).view({1, 1, from, from});
  return to_vector<float>(interpolation == Interpolation::kBilinear
                              ? at::_upsample_bilinear2d_aa(identity, {to, from}, /*align_corners=*/false)
                              : at::_upsample_bicubic2d_aa(identity, {to, from}, /*align_corners=*/false));
}

// [sequences, 1, longest], for scores on `padded_sequences`.
at::Tensor padding_mask(std::span<const int64_t> offsets, int64_t longest, c10::Device device) {
  std::vector<float> mask;
  for (size_t i = 1; i < offsets.size(); ++i) {
    mask.resize(mask.size() + offsets[i] - offsets[i - 1], 0);
    mask.resize(i * longest, -INFINITY);
  }
  return to_device(mask, device).view({-1, 1, longest});
}

}  // namespace

NaFlexEmbedding::NaFlexEmbedding(const Scope& scope, const NaFlexConfig& config, const PreprocessConfig& preprocess)
    : Layer(scope),
      config_(config),
      preprocess_(preprocess),
      table_(declare("pos_embed", {1, config.table.height, config.table.width, config.transformer.width}, kNaFlexInit)),
      projection_(child("proj"), {config.transformer.width, 3 * config.patch_size * config.patch_size}, kNaFlexInit,
                  Init::constant(0), Arithmetic::kNoIntegers) {
  table_.decay = WeightDecay::kExceptInTimm;
}

at::Tensor NaFlexEmbedding::forward(const at::Tensor& pixels, std::span<const Size> sizes) const {
  return positions(sizes).add(projection_(patches(pixels, sizes)));
}

// A patch is its rows of pixels, one after another.
at::Tensor NaFlexEmbedding::patches(const at::Tensor& pixels, std::span<const Size> sizes) const {
  const int64_t side = config_.patch_size, runs_per_image = pixels.size(1) * pixels.size(2) / side;
  std::vector<int64_t> runs;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const int64_t across = sizes[i].width / side;
    for (int64_t patch = 0; patch < across * (sizes[i].height / side); ++patch) {
      for (int64_t y = 0; y < side; ++y)
        runs.push_back(i * runs_per_image + (patch / across * side + y) * across + patch % across);
    }
  }
  const at::Tensor values = ops::to_patches(pixels, 1, preprocess_.mean, preprocess_.std, runtime().compute_type());
  return values.view({-1, 3 * side}).index_select(0, to_device(runs, pixels.device())).view({-1, 3 * side * side});
}

// Resizing is linear, so one product gives the positions of all images, on any device and in a fixed order.
at::Tensor NaFlexEmbedding::positions(std::span<const Size> sizes) const {
  const Size table = config_.table;
  std::map<std::pair<int64_t, int64_t>, std::vector<float>> known;
  const auto append = [&](std::vector<float>& list, int64_t from, int64_t to, int64_t place) {
    std::vector<float>& weights = known[{from, to}];
    if (weights.empty()) weights = resizing_weights(from, to, config_.interpolation);
    list.insert(list.end(), weights.begin() + place * from, weights.begin() + (place + 1) * from);
  };
  std::vector<float> down, across;
  for (const Size size : sizes) {
    const int64_t rows = size.height / config_.patch_size, columns = size.width / config_.patch_size;
    for (int64_t patch = 0; patch < rows * columns; ++patch) {
      append(down, table.height, rows, patch / columns);
      append(across, table.width, columns, patch % columns);
    }
  }
  const c10::Device device = runtime().device;
  const at::Tensor weights =
      to_device(down, device).view({-1, table.height, 1}).mul(to_device(across, device).view({-1, 1, table.width}));
  return weights.flatten(1).mm(table_.tracked().flatten(0, 2));
}

NaFlexVit::NaFlexVit(const Scope& scope, const NaFlexConfig& config, const PreprocessConfig& preprocess)
    : Encoder(scope),
      patch_size_(config.patch_size),
      embedding_(child("embeds"), config, preprocess),
      transformer_(
          child("blocks"), config.transformer,
          usual_blocks(config.transformer, {kNaFlexInit, kNaFlexInit, kNaFlexInit, kNaFlexInit}, Library::kTimm)),
      norm_(child("norm"), config.transformer.width, config.transformer.norm_eps),
      pool_(child("attn_pool"), config.transformer) {
  if (preprocess.size.width % patch_size_ != 0 || preprocess.size.height % patch_size_ != 0)
    fail_usage("the image size sets a NaFlex model's number of patches, and must be a multiple of ", patch_size_);
}

// Only the pooling's one query sees padding.
Encoded NaFlexVit::forward(const at::Tensor& pixels, const ImagePass& pass) const {
  std::vector<Size> sizes = pass.sizes;
  sizes.resize(pixels.size(0), {static_cast<int>(pixels.size(2)), static_cast<int>(pixels.size(1))});
  Sequences sequences{.offsets = {0}};
  for (const Size size : sizes)
    sequences.offsets.push_back(sequences.offsets.back() + (size.width / patch_size_) * (size.height / patch_size_));
  const Dropout dropout = pass.dropout.by_row(sequences.offsets);
  const at::Tensor x = norm_(transformer_(dropout(embedding_(pixels, sizes)), sequences, dropout));
  const at::Tensor tokens = padded_sequences(x, sequences.offsets);
  return {pool_(tokens, padding_mask(sequences.offsets, tokens.size(1), x.device()))};
}

}  // namespace diptych
