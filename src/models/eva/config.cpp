#include "models/eva/config.h"

#include "models/vit/vit.h"

namespace diptych {
namespace {

enum class Kind : uint8_t { kEva01, kEva02, kEva02PostNorm };

struct Named {
  const char* name;
  Kind kind;
  TransformerConfig transformer;  // Its width, heads and blocks.
  double mlp_ratio;
  int64_t patch_size;
  int side = 224;
  VitPool pool = VitPool::kClassToken;
};

constexpr std::array<Named, 6> kNamed{{
    {"eva_giant_patch14_224", Kind::kEva01, {1408, 16, 40}, 6144.0 / 1408, 14, 224, VitPool::kAverage},
    {"eva_giant_patch14_clip_224", Kind::kEva01, {1408, 16, 40}, 6144.0 / 1408, 14},
    {"eva02_base_patch16_clip_224", Kind::kEva02, {768, 12, 12}, 8.0 / 3, 16},
    {"eva02_large_patch14_clip_224", Kind::kEva02, {1024, 16, 24}, 8.0 / 3, 14},
    {"eva02_large_patch14_clip_336", Kind::kEva02, {1024, 16, 24}, 8.0 / 3, 14, 336},
    {"eva02_enormous_patch14_clip_224", Kind::kEva02PostNorm, {1792, 16, 64}, 15360.0 / 1792, 14},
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
    arguments.update({{"qkv_fused", config_.qkv_fused},
                      {"swiglu_mlp", config_.swiglu},
                      {"scale_mlp", config_.swiglu},
                      {"scale_attn_inner", config_.inner_norm},
                      {"use_post_norm", config_.post_norm},
                      {"use_rot_pos_emb", config_.rope}});
    if (const auto grid = config_.rope_grid) arguments["ref_feat_shape"] = {grid->height, grid->width};
    return {{"architecture", kNamed[0].name}, {"model_args", arguments}};
  }

  Head head(int64_t /*outputs*/) const override { return {"head", Init::normal(0.02 * 0.001)}; }

 private:
  EvaConfig config_;
};

std::optional<TimmModel> from_timm(const std::string& name, Fields& arguments, const std::string& pool) {
  const auto* named = std::ranges::find(kNamed, name, &Named::name);
  if (named == kNamed.end()) return std::nullopt;
  const bool is_eva02 = named->kind == Kind::kEva02;
  EvaConfig config{.vit = {.transformer = named->transformer,
                           .patch_size = named->patch_size,
                           .pool = named->pool,
                           .class_token_init = Init::normal(0.02)},
                   .qkv_fused = arguments.take("qkv_fused", !is_eva02),
                   .swiglu = arguments.take("swiglu_mlp", is_eva02),
                   .inner_norm = arguments.take("scale_attn_inner", is_eva02),
                   .post_norm = arguments.take("use_post_norm", named->kind == Kind::kEva02PostNorm),
                   .rope = arguments.take("use_rot_pos_emb", is_eva02)};
  config.vit.transformer.norm_eps = kTimmNormEps;
  read_vit_arguments(arguments, pool, config.vit, named->mlp_ratio);
  if (is_eva02 && !arguments.has("ref_feat_shape")) config.rope_grid = Size{16, 16};
  if (const Json grid = arguments.take("ref_feat_shape"); !grid.is_null())
    config.rope_grid = arguments.size("ref_feat_shape", grid);
  if (arguments.take("scale_mlp", is_eva02) != config.swiglu)
    fail("only one of swiglu_mlp and scale_mlp is not built yet");
  const TransformerConfig& sizes = config.vit.transformer;
  if (config.rope && sizes.width / sizes.heads % 4 != 0)
    fail("rotary positions need heads whose width is a multiple of 4");
  return TimmModel{std::make_shared<EvaArchitecture>(config),
                   {.size = {named->side, named->side}, .crop_fraction = named->side == 224 ? 0.9 : 1}};
}

}  // namespace

const Family kEvaFamily{from_timm};

}  // namespace diptych
