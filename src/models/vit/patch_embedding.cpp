#include "models/vit/patch_embedding.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "device/transfer.h"
#include "nn/embedding.h"
#include "ops/to_patches.h"

namespace diptych {

// The patches are never rounded to integers: the faint texture of a bright one would drown.
PatchEmbedding::PatchEmbedding(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess)
    : Layer(scope), patch_size_(config.patch_size), preprocess_(preprocess) {
  const int64_t width = config.transformer.width, side = config.patch_size;
  const int64_t tokens = config.outline(preprocess.size).patches() + config.class_tokens();
  Init weight = Init::by_fan_in(3 * side * side);
  std::optional<Init> bias;
  if (config.is_open_clips()) {
    class_token_ = &declare("class_embedding", {width}, Init::normal(1 / std::sqrt(width)));
    positions_ = &declare("positional_embedding", {tokens, width}, Init::normal(1 / std::sqrt(width)));
  } else {
    if (config.class_tokens() > 0) {
      class_token_ = &declare("cls_token", {1, 1, width}, config.class_token_init);
      class_token_->decay = WeightDecay::kExceptInTimm;
    }
    positions_ = &declare("pos_embed", {1, tokens, width}, Init::normal(0.02));
    // timm leaves the convolution as PyTorch makes it. Xavier's matrices go with He's rule, by fan-out.
    if (!config.has_norm_pre) bias = config.init == WeightInit::kTimm ? weight : Init::constant(0);
    if (config.init != WeightInit::kTimm) weight = Init::normal(std::sqrt(2) / std::sqrt(width * side * side));
  }
  positions_->decay = WeightDecay::kExceptInTimm;
  projection_ =
      std::make_unique<Linear>(child(config.is_open_clips() ? "conv1" : "patch_embed.proj"),
                               std::vector<int64_t>{width, 3, side, side}, weight, bias, Arithmetic::kNoIntegers);
}

ImageTokens PatchEmbedding::forward(const at::Tensor& pixels, std::span<const int32_t> kept) const {
  const int64_t images = pixels.size(0);
  at::Tensor patches =
      ops::to_patches(pixels, patch_size_, preprocess_.mean, preprocess_.std, runtime().compute_type());
  const int32_t first_patch = class_token_ != nullptr ? 1 : 0;
  std::vector<int64_t> rows;
  std::vector<int32_t> places;
  for (int64_t i = 0, each = std::ssize(kept) / images; i < std::ssize(kept); ++i) {
    rows.push_back(i / each * (patches.size(0) / images) + kept[i]);
    if (class_token_ != nullptr && i % each == 0) places.push_back(0);
    places.push_back(first_patch + kept[i]);
  }
  if (!kept.empty()) patches = patches.index_select(0, to_device(rows, patches.device()));

  at::Tensor tokens = (*projection_)(patches).to(at::kFloat).view({images, -1, positions_->shape().back()});
  if (class_token_ != nullptr) tokens = at::cat({class_token_->tracked().expand({images, 1, -1}), tokens}, 1);
  if (kept.empty()) return {tokens.add(positions_->tracked())};
  return {tokens.add(look_up(*positions_, places).view(tokens.sizes())), to_device(places, tokens.device())};
}

std::vector<int32_t> draw_kept_patches(int64_t patches, double rate, Random random) {
  const std::vector<size_t> order = random.permutation(patches);
  const int64_t count = std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(patches) * (1 - rate)));
  std::vector<int32_t> kept(order.begin(), order.begin() + count);
  std::ranges::sort(kept);
  return kept;
}

}  // namespace diptych
