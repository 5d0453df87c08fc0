#include "models/resnet/config.h"

#include <numeric>

#include "models/open_clip_keys.h"
#include "models/resnet/resnet.h"

namespace diptych {
namespace {

constexpr int64_t kMostBlocks = 10'000;
constexpr Names<ResNetConfig, 3> kNamed{{{"resnet18", {.layers = {2, 2, 2, 2}}},
                                         {"resnet34", {.layers = {3, 4, 6, 3}}},
                                         {"resnet50", {.layers = {3, 4, 6, 3}, .bottleneck = true}}}};

class ResNetArchitecture : public Architecture {
 public:
  explicit ResNetArchitecture(const ResNetConfig& config) : config_(config) {}

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    return std::make_unique<ResNet>(scope, config_, preprocess);
  }
  Outline outline(Size image) const override { return config_.outline(image); }

  Json describe() const override {
    if (!config_.is_modified())
      return {{"architecture", config_.bottleneck ? "resnet50" : "resnet18"},
              {"model_args", {{"layers", config_.layers}}}};
    const Json vision{
        {"layers", config_.layers}, {"width", config_.width}, {"head_width", config_.channels() / config_.heads}};
    return {{"architecture", kOpenClipTower},
            {"model_args", {{"embed_dim", config_.embed_dim}, {"vision_cfg", vision}}}};
  }

  Head head(int64_t /*outputs*/) const override {
    const Init by_fan_in = Init::by_fan_in(outline({}).features);
    return {"fc", by_fan_in, by_fan_in};
  }

 private:
  ResNetConfig config_;
};

std::optional<TimmModel> from_timm(const std::string& name, Fields& arguments, const std::string& pool) {
  const std::optional<ResNetConfig> named = find_name(kNamed, name);
  if (!named) return std::nullopt;
  ResNetConfig config = *named;
  if (!pool.empty() && pool != "avg") fail("global_pool = \"", pool, "\" is not built yet");
  config.layers = arguments.take("layers", config.layers);
  if (std::ranges::min(config.layers) < 1 || std::ranges::max(config.layers) > kMostBlocks)
    fail("model_args.layers must be four numbers from 1 to ", kMostBlocks);
  return TimmModel{std::make_shared<ResNetArchitecture>(config),
                   {.mean = kImageNetMean, .std = kImageNetStd, .crop_fraction = 0.875}};
}

Architecture::Pointer from_open_clip(Fields& fields, const TowerOptions& options) {
  if (!fields.has_list("layers")) return nullptr;
  const Json layers = fields.take("layers");
  ResNetConfig config{.bottleneck = true, .width = fields.take_dimension("width", 768), .embed_dim = options.embed_dim};
  if (layers.size() != config.layers.size()) fail("vision_cfg.layers must be one number, or four for a ResNet");
  for (size_t i = 0; i < layers.size(); ++i) config.layers.at(i) = fields.dimension("layers", layers[i]);
  config.heads = config.channels() / fields.take_dimension("head_width", 64);
  check_heads(config.channels(), config.heads, "vision_cfg");
  if (config.width < 2) fail("a ResNet's vision_cfg.width must be 2 or more");
  fields.ignore({"patch_size"});
  return std::make_shared<ResNetArchitecture>(config);
}

int64_t trunk_multiply_adds(const ResNetConfig& config, Size image) {
  const auto pixels = [&](int64_t stride) { return ((image.width + 1) / stride) * ((image.height + 1) / stride); };
  int64_t inputs = config.width;
  int64_t total = pixels(2) * (config.is_modified() ? 9 * (inputs / 2) * (3 + inputs / 2 + inputs) : inputs * 49 * 3);
  for (int64_t stage = 0; stage < std::ssize(config.layers); ++stage) {
    const int64_t width = config.width << stage, outputs = width * config.expansion(), after = pixels(4 << stage);
    for (int64_t i = 0; i < config.layers.at(stage); ++i) {
      const int64_t before = stage > 0 && i == 0 ? pixels(2 << stage) : after;
      const int64_t middle = config.is_modified() ? before : after;
      total += width * (config.bottleneck ? before * inputs + middle * 9 * width + after * outputs
                                          : after * 9 * (inputs + width));
      if (inputs != outputs) total += after * inputs * outputs;
      inputs = outputs;
    }
  }
  return total;
}

}  // namespace

const Family kResNetFamily{from_timm, from_open_clip};

Outline ResNetConfig::outline(Size image) const {
  Outline outline{.features = is_modified() ? embed_dim : channels(),
                  .blocks = std::reduce(layers.begin(), layers.end()),
                  .multiply_adds = trunk_multiply_adds(*this, image),
                  .has_batch_norm = true,
                  .grid = {(image.width + 1) / 32, (image.height + 1) / 32}};
  if (!is_modified()) return outline;
  const int64_t tokens = outline.patches() + 1;
  outline.multiply_adds += tokens * channels() * (3 * channels() + 2 * tokens + embed_dim);
  outline.positions = "attnpool.positional_embedding";
  outline.extra_positions = 1;
  return outline;
}

}  // namespace diptych
