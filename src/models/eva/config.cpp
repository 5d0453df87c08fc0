#include "models/eva/config.h"

#include "models/vit/vit.h"

namespace diptych {
namespace {

enum class Kind : uint8_t { kEva01, kEva02, kEva02PostNorm, kPeCore, kPeCoreWithoutClassToken };

struct Named {
  const char* name;
  Kind kind;
  TransformerConfig transformer;  // Its width, heads and blocks.
  double mlp_ratio;
  int64_t patch_size;
  int side = 224;
  VitPool pool = VitPool::kClassToken;
};

constexpr std::array<Named, 11> kNamed{{
    {"eva_giant_patch14_224", Kind::kEva01, {1408, 16, 40}, 6144.0 / 1408, 14, 224, VitPool::kAverage},
    {"eva_giant_patch14_clip_224", Kind::kEva01, {1408, 16, 40}, 6144.0 / 1408, 14},
    {"eva02_base_patch16_clip_224", Kind::kEva02, {768, 12, 12}, 8.0 / 3, 16},
    {"eva02_large_patch14_clip_224", Kind::kEva02, {1024, 16, 24}, 8.0 / 3, 14},
    {"eva02_large_patch14_clip_336", Kind::kEva02, {1024, 16, 24}, 8.0 / 3, 14, 336},
    {"eva02_enormous_patch14_clip_224", Kind::kEva02PostNorm, {1792, 16, 64}, 15360.0 / 1792, 14},
    {"vit_pe_core_tiny_patch16_384", Kind::kPeCore, {192, 3, 12}, 4, 16, 384, VitPool::kLatent},
    {"vit_pe_core_small_patch16_384", Kind::kPeCore, {384, 6, 12}, 4, 16, 384, VitPool::kLatent},
    {"vit_pe_core_base_patch16_224", Kind::kPeCore, {768, 12, 12}, 4, 16, 224, VitPool::kLatent},
    {"vit_pe_core_large_patch14_336", Kind::kPeCore, {1024, 16, 24}, 4, 14, 336, VitPool::kLatent},
    {"vit_pe_core_gigantic_patch14_448",
     Kind::kPeCoreWithoutClassToken,
     {1536, 16, 50},
     8960.0 / 1536,
     14,
     448,
     VitPool::kLatent},
}};

class EvaArchitecture : public Architecture {
 public:
  explicit EvaArchitecture(const EvaConfig& config) : config_(config) {}

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    const MakeBlock blocks = eva_blocks(config_, outline(preprocess.size).grid, scope.parent.runtime().device);
    return std::make_unique<Vit>(scope, config_.vit, preprocess, blocks);
  }

  Outline outline(Size image) const override {
    Outline outline = config_.vit.outline(image);
    const TransformerConfig& sizes = config_.vit.transformer;
    if (config_.swiglu) outline.multiply_adds += sizes.layers * (outline.patches() + 1) * sizes.width * sizes.mlp_width;
    outline.takes_vit_betas = false;
    return outline;
  }

  Json describe() const override {
    Json arguments = vit_arguments(config_.vit);
    if (const auto grid = config_.rope_grid) arguments["ref_feat_shape"] = {grid->height, grid->width};
    if (config_.key_bias) {
      const Kind kind = config_.vit.has_class_token ? Kind::kPeCore : Kind::kPeCoreWithoutClassToken;
      return {{"architecture", std::ranges::find(kNamed, kind, &Named::kind)->name}, {"model_args", arguments}};
    }
    arguments.update({{"qkv_fused", config_.qkv_fused},
                      {"swiglu_mlp", config_.swiglu},
                      {"scale_mlp", config_.swiglu},
                      {"scale_attn_inner", config_.inner_norm},
                      {"use_post_norm", config_.post_norm},
                      {"use_rot_pos_emb", config_.rope}});
    return {{"architecture", kNamed[0].name}, {"model_args", arguments}};
  }

  Head head(int64_t /*outputs*/) const override { return {"head", Init::normal(0.02 * 0.001)}; }

 private:
  EvaConfig config_;
};

void read_eva(const Named& named, Fields& arguments, EvaConfig& config) {
  const bool is_eva02 = named.kind == Kind::kEva02;
  config.vit.transformer.norm_eps = kTimmNormEps;
  config.qkv_fused = arguments.take("qkv_fused", !is_eva02);
  config.swiglu = arguments.take("swiglu_mlp", is_eva02);
  config.inner_norm = arguments.take("scale_attn_inner", is_eva02);
  config.post_norm = arguments.take("use_post_norm", named.kind == Kind::kEva02PostNorm);
  config.rope = arguments.take("use_rot_pos_emb", is_eva02);
  if (is_eva02) config.rope_grid = Size{16, 16};
  if (arguments.take("scale_mlp", is_eva02) != config.swiglu)
    fail("only one of swiglu_mlp and scale_mlp is not built yet");
}

void make_pe_core(const Named& named, EvaConfig& config) {
  VitConfig& vit = config.vit;
  vit.has_norm_pre = config.key_bias = config.rope = config.rope_columns_first = true;
  vit.has_class_token = named.kind == Kind::kPeCore;
  vit.latent_heads = 8;
  vit.latent_mlp_width = 4 * vit.transformer.width;
  if (vit.transformer.width % vit.latent_heads != 0) fail("embed_dim does not divide into the pooling's 8 heads");
  const int patches = named.side / static_cast<int>(named.patch_size);
  config.rope_grid = Size{patches, patches};
  config.rope_offset = vit.has_class_token ? 1 : 0;
}

std::optional<TimmModel> from_timm(const std::string& name, Fields& arguments, const std::string& pool) {
  const auto* named = std::ranges::find(kNamed, name, &Named::name);
  if (named == kNamed.end()) return std::nullopt;
  EvaConfig config{.vit = {.transformer = named->transformer,
                           .patch_size = named->patch_size,
                           .pool = named->pool,
                           .class_token_init = Init::normal(0.02)}};
  read_vit_arguments(arguments, pool, config.vit, named->mlp_ratio);
  PreprocessConfig preprocess{.size = {named->side, named->side}};
  if (named->pool == VitPool::kLatent) {
    make_pe_core(*named, config);
    preprocess.mean = preprocess.std = {0.5, 0.5, 0.5};
  } else {
    read_eva(*named, arguments, config);
    if (named->side == 224) preprocess.crop_fraction = 0.9;
  }
  if (arguments.has("ref_feat_shape")) {
    const Json grid = arguments.take("ref_feat_shape");
    config.rope_grid = grid.is_null() ? std::nullopt : std::optional(arguments.size("ref_feat_shape", grid));
  }
  const TransformerConfig& sizes = config.vit.transformer;
  if (config.rope && sizes.width / sizes.heads % 4 != 0)
    fail("rotary positions need heads whose width is a multiple of 4");
  return TimmModel{std::make_shared<EvaArchitecture>(config), preprocess};
}

}  // namespace

const Family kEvaFamily{from_timm};

}  // namespace diptych
