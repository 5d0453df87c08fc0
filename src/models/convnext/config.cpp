#include "models/convnext/convnext.h"

namespace diptych {
namespace {

struct NamedConvNext {
  const char* name;
  std::array<int64_t, 4> depths;
  int64_t width;  // Of the first stage. Each later one doubles it.
  double norm_eps = 1e-6;
};

constexpr std::array<NamedConvNext, 6> kConvNexts{{
    {"convnext_tiny", {3, 3, 9, 3}, 96},
    {"convnext_small", {3, 3, 27, 3}, 96},
    {"convnext_base", {3, 3, 27, 3}, 128},
    {"convnext_large", {3, 3, 27, 3}, 192},
    {"convnext_xlarge", {3, 3, 27, 3}, 256},
    {"convnext_xxlarge", {3, 4, 30, 3}, 384, 1e-5},
}};

class ConvNextArchitecture : public Architecture {
 public:
  explicit ConvNextArchitecture(ConvNextConfig config) : config_(std::move(config)) {}

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    return std::make_unique<ConvNext>(scope, config_, preprocess);
  }

  Outline outline(Size image) const override {
    using Config = ConvNextConfig;
    Outline outline{.features = config_.widths.back(), .grid = image, .least_side = 32};
    int64_t inputs = 3;
    for (size_t stage = 0; stage < config_.widths.size(); ++stage) {
      const int side = stage == 0 ? Config::kPatchSide : 2;
      const int64_t width = config_.widths[stage];
      const int64_t each_block = Config::kFilterSide * Config::kFilterSide + 2 * Config::kMlpRatio * width;
      outline.grid = {outline.grid.width / side, outline.grid.height / side};
      outline.blocks += config_.depths[stage];
      outline.multiply_adds += outline.patches() * width * (inputs * side * side + config_.depths[stage] * each_block);
      inputs = width;
    }
    return outline;
  }

  Json describe() const override {
    return {{"architecture", kConvNexts[0].name},
            {"model_args", {{"depths", config_.depths}, {"dims", config_.widths}, {"norm_eps", config_.norm_eps}}}};
  }

  Head head(int64_t /*outputs*/) const override { return {"head.fc", Init::normal(0.02)}; }

 private:
  ConvNextConfig config_;
};

std::optional<TimmModel> from_timm(const std::string& name, Fields& arguments, const std::string& pool) {
  const auto* named = std::ranges::find(kConvNexts, name, &NamedConvNext::name);
  if (named == kConvNexts.end()) return std::nullopt;
  if (!pool.empty() && pool != "avg") fail("global_pool = \"", pool, "\" is not built yet");
  const int64_t width = named->width;
  const ConvNextConfig config{arguments.take_dimensions("depths", {named->depths.begin(), named->depths.end()}),
                              arguments.take_dimensions("dims", {width, 2 * width, 4 * width, 8 * width}),
                              arguments.take("norm_eps", named->norm_eps)};
  return TimmModel{std::make_shared<ConvNextArchitecture>(config),
                   {.mean = kImageNetMean, .std = kImageNetStd, .crop_fraction = 0.875}};
}

}  // namespace

const Family kConvNextFamily{from_timm};

}  // namespace diptych
