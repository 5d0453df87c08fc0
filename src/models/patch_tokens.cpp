#include "models/patch_tokens.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "device/transfer.h"
#include "ops/to_patches.h"

namespace diptych {

LayerNorm make_norm(const Scope& scope, const TransformerConfig& config) {
  return {scope, config.width, config.norm_eps};
}

at::Tensor PatchEmbedding::operator()(const at::Tensor& pixels, std::span<const int32_t> kept) const {
  const int64_t images = pixels.size(0);
  at::Tensor patches = ops::to_patches(pixels, patch_size, preprocess.mean, preprocess.std, compute_type);
  const int32_t first_patch = class_token != nullptr ? 1 : 0;
  std::vector<int64_t> rows;
  std::vector<int32_t> places;
  for (int64_t i = 0, each = std::ssize(kept) / images; i < std::ssize(kept); ++i) {
    rows.push_back(i / each * (patches.size(0) / images) + kept[i]);
    if (class_token != nullptr && i % each == 0) places.push_back(0);
    places.push_back(first_patch + kept[i]);
  }
  if (!kept.empty()) patches = patches.index_select(0, to_device(rows, patches.device()));

  at::Tensor tokens = projection(patches).to(at::kFloat).view({images, -1, positions->shape().back()});
  if (class_token != nullptr) tokens = at::cat({class_token->tracked().expand({images, 1, -1}), tokens}, 1);
  return tokens.add(kept.empty() ? positions->tracked() : look_up(*positions, places).view(tokens.sizes()));
}

std::vector<int32_t> draw_kept_patches(int64_t patches, double rate, Random random) {
  const std::vector<size_t> order = random.permutation(patches);
  const int64_t count = std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(patches) * (1 - rate)));
  std::vector<int32_t> kept(order.begin(), order.begin() + count);
  std::ranges::sort(kept);
  return kept;
}

at::Tensor through(const Transformer& transformer, const at::Tensor& tokens, Keep keep, const Dropout& dropout) {
  const Sequences sequences = Sequences::uniform(tokens.size(0), tokens.size(1), keep);
  return on_rows(tokens, [&](const at::Tensor& rows) { return transformer(rows, sequences, dropout); });
}

Encoded pool(const at::Tensor& tokens, const VisionConfig& config, const LayerNorm& norm) {
  const at::Tensor x = config.norm_after_pool ? tokens : on_rows(tokens, norm);
  const at::Tensor pooled = config.average_pool ? x.slice(1, 1).mean(1) : x.select(1, 0).contiguous();
  return {config.norm_after_pool ? norm(pooled) : pooled, x.slice(1, 1)};
}

}  // namespace diptych
