#include "models/siglip_names.h"

namespace diptych {
namespace {

constexpr double kEps = 1e-6;
constexpr TransformerConfig kBase{.width = 768, .heads = 12, .layers = 12, .mlp_width = 3072, .norm_eps = kEps};
constexpr TransformerConfig kLarge{.width = 1024, .heads = 16, .layers = 24, .mlp_width = 4096, .norm_eps = kEps};
constexpr TransformerConfig kSo400m{.width = 1152, .heads = 16, .layers = 27, .mlp_width = 4304, .norm_eps = kEps};
constexpr TransformerConfig kGiant{.width = 1536, .heads = 16, .layers = 40, .mlp_width = 6144, .norm_eps = kEps};

struct Family {
  const char* size;
  TransformerConfig transformer;
  int64_t patch_size;
  Gelu gelu;  // All were trained with tanh. timm uses it for those that it added last.
  std::array<int, 4> sides;
};

constexpr std::array<Family, 7> kFamilies{{
    {"base", kBase, 32, Gelu::kTanh, {256}},
    {"base", kBase, 16, Gelu::kExact, {224, 256, 384, 512}},
    {"large", kLarge, 16, Gelu::kExact, {256, 384}},
    {"large", kLarge, 16, Gelu::kTanh, {512}},
    {"so400m", kSo400m, 14, Gelu::kExact, {224, 378, 384}},
    {"so400m", kSo400m, 16, Gelu::kTanh, {256, 384, 512}},
    {"giantopt", kGiant, 16, Gelu::kTanh, {256, 384}},
}};

}  // namespace

std::optional<SiglipTowerConfig> named_siglip(const std::string& name) {
  for (const Family& family : kFamilies) {
    for (const int side : family.sides) {
      if (side == 0 || name != concat("vit_", family.size, "_patch", family.patch_size, "_siglip_", side)) continue;
      SiglipTowerConfig config{{.transformer = family.transformer,
                                .image_size = {side, side},
                                .patch_size = family.patch_size,
                                .has_ln_pre = false}};
      config.transformer.gelu = family.gelu;
      return config;
    }
  }
  return std::nullopt;
}

}  // namespace diptych
