#pragma once

#include "models/families.h"

namespace diptych {

enum class VitPool : uint8_t {
  kClassToken,
  kAverage,  // Of the patches.
  kLatent,   // Attention with one learned query, as in SigLIP.
};

// open_clip's VisionTransformer or timm's, which differ mostly in their names.
struct VitConfig {
  TransformerConfig transformer;
  int64_t patch_size = 0;
  bool has_norm_pre = false;
  VitPool pool = VitPool::kClassToken;
  bool norm_after_pool = false;

  // open_clip's alone.
  int64_t embed_dim = 0;       // Of its projection.
  int64_t pooler_queries = 0;  // Of CoCa's attention pooling, if it has that.
  int64_t pooler_heads = 0;

  // timm's alone.
  int64_t pre_logits = 0;  // The width of a tanh layer at the end; 0 for none.
  WeightInit init = WeightInit::kTimm;
  bool has_class_token = true;
  Init class_token_init = Init::normal(1e-6);
  int64_t latent_heads = 0, latent_mlp_width = 0;  // Of kLatent's pooling. 0 stands for those of the blocks.
  bool has_conv_stem = false;  // MobileCLIP's three convolutions make the patches, and the class token has no position.

  bool is_open_clips() const { return embed_dim > 0; }
  int64_t class_tokens() const { return has_class_token ? 1 : 0; }
  int64_t stem_width() const { return transformer.width / 4; }
  int64_t pooled_width() const { return pooler_queries > 0 ? embed_dim : transformer.width; }
  Init matrix_init(int64_t inputs, int64_t outputs) const;  // In timm's.
  TransformerConfig latent_sizes() const;
  Outline outline(Size image) const;
};

constexpr double kTimmNormEps = 1e-6;

struct NamedVit {
  VitConfig config;
  PreprocessConfig preprocess;
};

// What timm builds under a name such as vit_base_patch16_224 or vit_small_patch14_dinov2, if it has one.
std::optional<NamedVit> named_vit(const std::string& name);

// The `model_args` that all of timm's ViTs have: the sizes, and the pooling.
void read_vit_arguments(Fields& arguments, const std::string& pool, VitConfig& config, double usual_mlp_ratio);
Json vit_arguments(const VitConfig& config);

Architecture::Pointer vit_architecture(const VitConfig& config);

// Null for any other encoder.
const VitConfig* as_vit(const Architecture& encoder);

extern const Family kVitFamily;

}  // namespace diptych
