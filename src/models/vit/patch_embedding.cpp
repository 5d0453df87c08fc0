#include "models/vit/patch_embedding.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "device/transfer.h"
#include "nn/embedding.h"
#include "ops/to_patches.h"

namespace diptych {

ConvStem::ConvStem(const Scope& scope, int64_t hidden, int64_t width)
    : Layer(scope),
      first_(child("0.conv"), {hidden, 3, kFirstSide, kFirstSide}, Init::by_fan_in(3 * kFirstSide * kFirstSide),
             std::nullopt, Arithmetic::kNoIntegers),
      first_norm_(child("0.bn"), hidden),
      second_(child("1.conv"), {hidden, hidden, 2}, Init::by_fan_in(4 * hidden), std::nullopt),
      second_norm_(child("1.bn"), hidden),
      third_(child("2.conv"), {hidden, width, 2}, Init::by_fan_in(4 * hidden), Init::by_fan_in(4 * hidden)) {}

at::Tensor ConvStem::forward(const at::Tensor& patches, Statistics statistics) const {
  const auto activated = [&](const BatchNorm& norm, const at::Tensor& x) {
    return gelu(norm(x, statistics, {.relu = false}).flatten(0, 2), Gelu::kExact).value.view(x.sizes());
  };
  const at::Tensor x = first_(patches.flatten(0, 2)).to(at::kFloat).unflatten(0, patches.sizes().slice(0, 3));
  return third_(activated(second_norm_, second_(activated(first_norm_, x)))).flatten(0, 2);
}

// The patches are never rounded to integers: the faint texture of a bright one would drown.
PatchEmbedding::PatchEmbedding(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess)
    : Layer(scope), patch_size_(config.patch_size), preprocess_(preprocess) {
  const int64_t width = config.transformer.width, side = config.patch_size;
  const Outline outline = config.outline(preprocess.size);
  const int64_t tokens = outline.patches() + outline.extra_positions;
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
  stem_ = make_if<ConvStem>(config.has_conv_stem, child("patch_embed.backbone"), config.stem_width(), width);
  projection_ = make_if<Linear>(!stem_, child(config.is_open_clips() ? "conv1" : "patch_embed.proj"),
                                std::vector<int64_t>{width, 3, side, side}, weight, bias, Arithmetic::kNoIntegers);
}

ImageTokens PatchEmbedding::forward(const at::Tensor& pixels, const ImagePass& pass) const {
  const int64_t images = pixels.size(0), side = stem_ ? ConvStem::kFirstSide : patch_size_;
  at::Tensor patches = ops::to_patches(pixels, side, preprocess_.mean, preprocess_.std, runtime().compute_type());
  if (stem_)
    patches = (*stem_)(patches.view({images, pixels.size(1) / side, pixels.size(2) / side, -1}), pass.statistics);
  const std::vector<int32_t>& kept = pass.kept_patches;
  const bool class_has_place = class_token_ != nullptr && !stem_;
  std::vector<int64_t> rows;
  std::vector<int32_t> places;
  for (int64_t i = 0, each = std::ssize(kept) / images; i < std::ssize(kept); ++i) {
    rows.push_back(i / each * (patches.size(0) / images) + kept[i]);
    if (class_has_place && i % each == 0) places.push_back(0);
    places.push_back((class_has_place ? 1 : 0) + kept[i]);
  }
  if (!kept.empty()) patches = pick_rows(patches, to_device(rows, patches.device()));

  const at::Tensor kept_places = kept.empty() ? at::Tensor() : to_device(places, pixels.device());
  const auto with_class_token = [&](const at::Tensor& x) {
    return class_token_ != nullptr ? at::cat({class_token_->tracked().expand({images, 1, -1}), x}, 1) : x;
  };
  const auto with_positions = [&](const at::Tensor& x) {
    return x.add(kept.empty() ? positions_->tracked() : look_up(*positions_, kept_places).view(x.sizes()));
  };
  const std::array<int64_t, 3> shape{images, -1, positions_->shape().back()};
  if (stem_) return {with_class_token(with_positions(patches.view(shape)))};
  return {with_positions(with_class_token((*projection_)(patches).to(at::kFloat).view(shape))), kept_places};
}

std::vector<int32_t> draw_kept_patches(int64_t patches, double rate, Random random) {
  const std::vector<size_t> order = random.permutation(patches);
  const int64_t count = std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(patches) * (1 - rate)));
  std::vector<int32_t> kept(order.begin(), order.begin() + count);
  std::ranges::sort(kept);
  return kept;
}

}  // namespace diptych
