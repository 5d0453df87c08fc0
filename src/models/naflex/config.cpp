#include "models/naflex/naflex.h"

namespace diptych {
namespace {

constexpr const char* kNaFlexBase = "naflexvit_base_patch16_siglip";
constexpr Names<TransformerConfig, 2> kNaFlexes{
    {{kNaFlexBase, {768, 12, 12, 3072}}, {"naflexvit_so400m_patch16_siglip", {1152, 16, 27, 4304}}}};
constexpr Names<Interpolation, 2> kTableFilters{{kInterpolationNames[0], kInterpolationNames[1]}};

VitConfig as_square_vit(const NaFlexConfig& config) {
  return {.transformer = config.transformer,
          .patch_size = config.patch_size,
          .pool = VitPool::kLatent,
          .has_class_token = false};
}

class NaFlexArchitecture : public Architecture {
 public:
  explicit NaFlexArchitecture(const NaFlexConfig& config) : config_(config) {}

  const NaFlexConfig& config() const { return config_; }

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    return std::make_unique<NaFlexVit>(scope, config_, preprocess);
  }

  // Its table serves images of any size as it is.
  Outline outline(Size image) const override {
    Outline outline = as_square_vit(config_).outline(image);
    outline.positions.clear();
    outline.least_side = static_cast<int>(config_.patch_size);
    outline.keeps_shapes = true;
    return outline;
  }

  Json describe() const override {
    Json arguments = vit_arguments(as_square_vit(config_));
    arguments.update({{"act_layer", to_name(kGeluNames, config_.transformer.gelu)},
                      {"norm_eps", config_.transformer.norm_eps},
                      {"pos_embed_grid_size", {config_.table.height, config_.table.width}},
                      {"pos_embed_interp_mode", to_name(kTableFilters, config_.interpolation)}});
    return {{"architecture", kNaFlexBase}, {"model_args", arguments}};
  }

 private:
  NaFlexConfig config_;
};

std::optional<TimmModel> from_timm(const std::string& name, Fields& arguments, const std::string& pool) {
  const std::optional<TransformerConfig> named = find_name(kNaFlexes, name);
  if (!named) return std::nullopt;
  NaFlexConfig config{*named};
  VitConfig vit = as_square_vit(config);
  read_vit_arguments(arguments, pool, vit, named->ratio());
  vit.transformer.gelu = arguments.take_choice("act_layer", kGeluNames, Gelu::kTanh);
  vit.transformer.norm_eps = arguments.take("norm_eps", kTimmNormEps);
  config = {vit.transformer, vit.patch_size, arguments.take_size("pos_embed_grid_size", config.table),
            arguments.take_choice("pos_embed_interp_mode", kTableFilters, config.interpolation)};
  return TimmModel{std::make_shared<NaFlexArchitecture>(config),
                   {.size = {384, 384}, .mean = {0.5, 0.5, 0.5}, .std = {0.5, 0.5, 0.5}}};
}

}  // namespace

const Family kNaFlexFamily{from_timm};

const NaFlexConfig* as_naflex(const Architecture& encoder) {
  const auto* own = dynamic_cast<const NaFlexArchitecture*>(&encoder);
  return own != nullptr ? &own->config() : nullptr;
}

}  // namespace diptych
