#include "models/vit/config.h"

namespace diptych {
namespace {

constexpr TransformerConfig kTiny{.width = 192, .heads = 3, .layers = 12, .mlp_width = 768};
constexpr TransformerConfig kSmall{.width = 384, .heads = 6, .layers = 12, .mlp_width = 1536};
constexpr TransformerConfig kBase{.width = 768, .heads = 12, .layers = 12, .mlp_width = 3072};
constexpr TransformerConfig kLarge{.width = 1024, .heads = 16, .layers = 24, .mlp_width = 4096};
constexpr TransformerConfig kSo400m{.width = 1152, .heads = 16, .layers = 27, .mlp_width = 4304};
constexpr TransformerConfig kGiant{.width = 1536, .heads = 16, .layers = 40, .mlp_width = 6144};

constexpr Names<TransformerConfig, 4> kSizes{{{"tiny", kTiny}, {"small", kSmall}, {"base", kBase}, {"large", kLarge}}};

struct Siglip {
  const char* size;
  TransformerConfig transformer;
  int64_t patch_size;
  Gelu gelu;  // All were trained with tanh. timm uses it for those that it added last.
  std::array<int, 4> sides;
};

constexpr std::array<Siglip, 7> kSiglips{{
    {"base", kBase, 32, Gelu::kTanh, {256}},
    {"base", kBase, 16, Gelu::kExact, {224, 256, 384, 512}},
    {"large", kLarge, 16, Gelu::kExact, {256, 384}},
    {"large", kLarge, 16, Gelu::kTanh, {512}},
    {"so400m", kSo400m, 14, Gelu::kExact, {224, 378, 384}},
    {"so400m", kSo400m, 16, Gelu::kTanh, {256, 384, 512}},
    {"giantopt", kGiant, 16, Gelu::kTanh, {256, 384}},
}};

// All but the towers of CLIP models have timm's own epsilon and pixels.
NamedVit make(VitConfig config, Gelu gelu, int side) {
  config.transformer.gelu = gelu;
  PreprocessConfig preprocess{.size = {side, side}, .crop_fraction = 0.9};
  if (!config.has_norm_pre) {
    config.transformer.norm_eps = kTimmNormEps;
    preprocess.mean = preprocess.std = {0.5, 0.5, 0.5};
  }
  return {config, preprocess};
}

std::optional<NamedVit> named_siglip(const std::string& name) {
  for (const Siglip& model : kSiglips) {
    for (const int side : model.sides) {
      if (side == 0 || name != concat("vit_", model.size, "_patch", model.patch_size, "_siglip_", side)) continue;
      const VitConfig config{.transformer = model.transformer,
                             .patch_size = model.patch_size,
                             .pool = VitPool::kLatent,
                             .has_class_token = false};
      return make(config, model.gelu, side);
    }
  }
  return std::nullopt;
}

std::optional<NamedVit> named_dinov2(const std::string& name) {
  for (auto [size, transformer] : kSizes) {
    if (transformer == kTiny || name != concat("vit_", size, "_patch14_dinov2")) continue;
    transformer.layer_scale = 1e-5;
    NamedVit named = make({.transformer = transformer, .patch_size = 14}, Gelu::kExact, 518);
    named.preprocess = {.size = named.preprocess.size, .mean = kImageNetMean, .std = kImageNetStd};
    return named;
  }
  return std::nullopt;
}

NamedVit mobile_clip_b() {
  NamedVit named = make({.transformer = kBase, .patch_size = 16, .has_conv_stem = true}, Gelu::kExact, 224);
  named.preprocess.mean = {0, 0, 0};
  named.preprocess.std = {1, 1, 1};
  return named;
}

}  // namespace

// Most are vit_SIZE_patchP_SIDE, perhaps with `clip`, `clip_quickgelu` or `siglip` before the side.
std::optional<NamedVit> named_vit(const std::string& name) {
  if (name == "vit_base_mci_224") return mobile_clip_b();
  if (name.ends_with("_dinov2")) return named_dinov2(name);
  const std::vector<std::string_view> parts = split(name, "_");
  if (parts.size() < 4 || parts[0] != "vit" || !parts[2].starts_with("patch")) return std::nullopt;
  const std::string kind = join(std::span(parts).subspan(3, parts.size() - 4), "_");
  if (kind == "siglip") return named_siglip(name);
  const std::optional<TransformerConfig> size = find_name(kSizes, parts[1]);
  const int64_t patch = parse_int(parts[2].substr(5)).value_or(0);
  const int64_t side = parse_int(parts.back()).value_or(0);
  if (!size || patch < 1 || side < patch || side > kMaxDimension) return std::nullopt;
  if (!kind.empty() && kind != "clip" && kind != "clip_quickgelu") return std::nullopt;
  return make({.transformer = *size, .patch_size = patch, .has_norm_pre = !kind.empty()},
              kind == "clip_quickgelu" ? Gelu::kQuick : Gelu::kExact, static_cast<int>(side));
}

}  // namespace diptych
