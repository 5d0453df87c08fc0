#include "models/fastvit/config.h"

#include "models/fastvit/fastvit.h"

namespace diptych {
namespace {

struct NamedFastVit {
  const char* name;
  std::array<int64_t, 5> depths;  // The last is 0 for four stages.
  int64_t width;                  // Of the first stage. Each later one doubles it.
};

constexpr std::array<NamedFastVit, 5> kFastVits{{
    {"fastvit_mci0", {2, 6, 10, 2}, 64},
    {"fastvit_mci1", {4, 12, 20, 4}, 64},
    {"fastvit_mci2", {4, 12, 24, 4}, 80},
    {"fastvit_mci3", {2, 12, 24, 4, 2}, 96},
    {"fastvit_mci4", {2, 12, 24, 4, 4}, 128},
}};

class FastVitArchitecture : public Architecture {
 public:
  explicit FastVitArchitecture(FastVitConfig config) : config_(std::move(config)) {}

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    return std::make_unique<FastVit>(scope, config_, preprocess);
  }

  // The arithmetic is that of the folded branches.
  Outline outline(Size image) const override {
    constexpr int64_t kLargeTaps = FastVitConfig::kLargeSide * FastVitConfig::kLargeSide;
    Outline outline{.features = config_.features(), .has_batch_norm = true, .grid = image};
    const auto halve = [&] { outline.grid = {(outline.grid.width + 1) / 2, (outline.grid.height + 1) / 2}; };
    halve();
    outline.multiply_adds = outline.patches() * 27 * config_.widths[0];
    for (size_t stage = 0; stage < config_.widths.size(); ++stage) {
      halve();
      const int64_t width = config_.widths[stage];
      const bool attends = FastVitConfig::attends(stage);
      const int64_t first = (stage == 0 ? 9 : kLargeTaps) + width + (attends ? kLargeTaps : 0);
      const int64_t block =
          (attends ? 4 * width + 2 * outline.patches() : 9) + kLargeTaps + 2 * config_.mlp_ratio() * width;
      outline.multiply_adds += outline.patches() * width * (first + config_.depths[stage] * block);
      outline.blocks += config_.depths[stage];
    }
    outline.multiply_adds += outline.patches() * 9 * outline.features;
    return outline;
  }

  Json describe() const override {
    return {{"architecture", config_.is_deep() ? "fastvit_mci3" : "fastvit_mci0"},
            {"model_args", {{"layers", config_.depths}, {"embed_dims", config_.widths}}}};
  }

  Head head(int64_t /*outputs*/) const override { return {"head.fc", Init::normal(0.02)}; }

 private:
  FastVitConfig config_;
};

std::optional<TimmModel> from_timm(const std::string& name, Fields& arguments, const std::string& pool) {
  const auto* named = std::ranges::find(kFastVits, name, &NamedFastVit::name);
  if (named == kFastVits.end()) return std::nullopt;
  if (!pool.empty() && pool != "avg") fail("global_pool = \"", pool, "\" is not built yet");
  FastVitConfig config{.depths = {named->depths.begin(), std::ranges::find(named->depths, 0)}};
  for (size_t stage = 0; stage < config.depths.size(); ++stage) config.widths.push_back(named->width << stage);
  config = {arguments.take_dimensions("layers", config.depths), arguments.take_dimensions("embed_dims", config.widths)};
  for (size_t stage = 1; stage < config.widths.size(); ++stage) {
    const int64_t width = config.widths[stage];
    if (width % config.widths[stage - 1] != 0 ||
        (FastVitConfig::attends(stage) && width % FastVitConfig::kHeadWidth != 0))
      fail("each of embed_dims must be a multiple of the one before it, and from the fourth on of 32");
  }
  PreprocessConfig preprocess{.size = {256, 256}, .crop_fraction = 0.95};
  if (!config.is_deep()) {
    preprocess.mean = {0, 0, 0};
    preprocess.std = {1, 1, 1};
  }
  return TimmModel{std::make_shared<FastVitArchitecture>(config), preprocess};
}

}  // namespace

const Family kFastVitFamily{from_timm};

}  // namespace diptych
