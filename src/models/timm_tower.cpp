#include <ATen/ops/gelu.h>

#include <deque>

#include "models/encoder.h"
#include "models/families.h"

namespace diptych {
namespace {

enum class TowerHead : uint8_t { kNone, kTrunks, kLinear, kMlp };
constexpr Names<TowerHead, 4> kTowerHeads{
    {{"none", TowerHead::kNone}, {"", TowerHead::kTrunks}, {"linear", TowerHead::kLinear}, {"mlp", TowerHead::kMlp}}};

struct TowerProjection {
  TowerHead kind;
  int64_t outputs;
  bool has_bias;  // For the last layer of one that is added.

  int64_t hidden() const { return 2 * outputs; }
};

class TimmTower : public ImageEncoder {
 public:
  TimmTower(const Scope& scope, const Architecture& trunk, const PreprocessConfig& preprocess,
            const TowerProjection& projection)
      : Encoder(scope), trunk_(trunk.build(child("trunk"), preprocess)), kind_(projection.kind) {
    decay_all_matrices(*trunk_);
    const int64_t features = trunk.outline(preprocess.size).features;
    if (kind_ == TowerHead::kTrunks) {
      const Head head = trunk.head(projection.outputs);
      layers_.emplace_back(child("trunk." + head.name), std::vector{projection.outputs, features}, head.weight,
                           head.bias, Arithmetic::kFloat32);
    } else if (kind_ == TowerHead::kLinear) {
      add_layer("head.proj", projection.outputs, features, projection.has_bias);
    } else if (kind_ == TowerHead::kMlp) {
      add_layer("head.mlp.fc1", projection.hidden(), features, /*has_bias=*/true);
      add_layer("head.mlp.fc2", projection.outputs, projection.hidden(), projection.has_bias);
    }
  }

  // A head that is added is in no group, and so is never frozen.
  LayerGroups layer_groups() const override {
    LayerGroups groups = trunk_->layer_groups();
    if (kind_ == TowerHead::kTrunks) std::ranges::copy(layers_[0].parameters(), std::back_inserter(groups.back()));
    return groups;
  }

  LayerGroups depth_groups() const override {
    LayerGroups groups = trunk_->depth_groups();
    if (kind_ != TowerHead::kTrunks) groups.emplace_back();
    for (const Linear& layer : layers_) std::ranges::copy(layer.parameters(), std::back_inserter(groups.back()));
    return groups;
  }

 private:
  void add_layer(const char* name, int64_t outputs, int64_t inputs, bool has_bias) {
    const Init init = Init::by_fan_in(inputs);
    layers_.emplace_back(child(name), std::vector{outputs, inputs}, init, has_bias ? std::optional(init) : std::nullopt,
                         Arithmetic::kFloat32);
  }

  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override {
    Activation x = (*trunk_)(pixels, pass).embeddings;
    if (kind_ == TowerHead::kMlp) x = gelu(layers_[0](x), Gelu::kExact);
    return {layers_.empty() ? x.value : layers_.back()(x)};
  }

  std::unique_ptr<ImageEncoder> trunk_;
  TowerHead kind_;
  std::deque<Linear> layers_;
};

class TimmTowerArchitecture : public Architecture {
 public:
  TimmTowerArchitecture(Pointer trunk, const TowerProjection& projection)
      : trunk_(std::move(trunk)), projection_(projection) {}

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    return std::make_unique<TimmTower>(scope, *trunk_, preprocess, projection_);
  }

  Outline outline(Size image) const override {
    Outline outline = trunk_->outline(image);
    if (projection_.kind == TowerHead::kMlp) {
      outline.multiply_adds += projection_.hidden() * (outline.features + projection_.outputs);
    } else if (projection_.kind != TowerHead::kNone) {
      outline.multiply_adds += outline.features * projection_.outputs;
    }
    outline.features = projection_.outputs;
    if (!outline.positions.empty()) outline.positions = "trunk." + outline.positions;
    return outline;
  }

  Json describe() const override {
    Json json = trunk_->describe();
    json["num_classes"] = projection_.kind == TowerHead::kTrunks ? projection_.outputs : 0;
    return json;
  }

  Pointer as_trunk(StateDict& weights) const override {
    weights = weights_under(weights, "trunk.");
    const std::string head = trunk_->head(projection_.outputs).name + ".";
    std::erase_if(weights, [&](const auto& entry) { return entry.first.starts_with(head); });
    return trunk_;
  }

  at::Tensor project(const StateDict& weights, const at::Tensor& features) const override {
    const auto layer = [&](const std::string& name, const at::Tensor& x) {
      const at::Tensor y = x.mm(weights.at(name + ".weight").cpu().t());
      return weights.contains(name + ".bias") ? y.add(weights.at(name + ".bias").cpu()) : y;
    };
    if (projection_.kind == TowerHead::kNone) return features;
    if (projection_.kind == TowerHead::kMlp) return layer("head.mlp.fc2", at::gelu(layer("head.mlp.fc1", features)));
    return layer(projection_.kind == TowerHead::kLinear ? "head.proj" : "trunk." + trunk_->head(0).name, features);
  }

 private:
  Pointer trunk_;
  TowerProjection projection_;
};

// Before it adds a head, open_clip builds the model as its name says, and changes only the pooling afterwards. So no
// norm moves, as it would in timm.
void keep_norm_in_place(const Architecture& named, const std::string& pool, Json& arguments) {
  const Json usual = named.describe().at("model_args");
  if (pool.empty() || usual.value("global_pool", pool) == pool || !arguments.is_object()) return;
  if (!usual.contains("fc_norm")) fail("vision_cfg.timm_pool = \"", pool, "\" is not built yet with that timm_proj");
  if (!arguments.contains("fc_norm")) arguments["fc_norm"] = usual["fc_norm"];
}

}  // namespace

// `timm_model_args` is diptych's own key, for a model of a size that timm has no name for.
Architecture::Pointer timm_tower(Fields& vision_cfg, int64_t embed_dim) {
  const auto tagged = vision_cfg.take<std::string>("timm_model_name", "");
  if (tagged.empty()) return nullptr;
  const std::string name = tagged.substr(0, tagged.find('.'));
  const std::optional<TimmModel> named = timm_model(name);
  if (!named) fail("vision_cfg.timm_model_name = \"", tagged, "\" is not built yet");
  const TowerHead head = vision_cfg.has("timm_proj")
                             ? vision_cfg.take_choice("timm_proj", kTowerHeads, TowerHead::kTrunks)
                             : TowerHead::kLinear;
  const auto pool = vision_cfg.has("timm_pool") ? vision_cfg.take<std::string>("timm_pool", "") : "avg";
  Json given = vision_cfg.take("timm_model_args", Json::object());
  if (head == TowerHead::kLinear || head == TowerHead::kMlp) {
    vision_cfg.expect_defaults({{"timm_drop", 0}});
    keep_norm_in_place(*named->encoder, pool, given);
  } else if (pool.empty()) {
    fail("an empty vision_cfg.timm_pool needs timm_proj = \"linear\" or \"mlp\"");
  }

  Fields arguments(given, "vision_cfg.timm_model_args.");
  Architecture::Pointer trunk = timm_model(name, arguments, pool).value_or(TimmModel()).encoder;
  arguments.expect_no_more();
  const int64_t features = trunk->outline({}).features;
  if (head == TowerHead::kNone && features != embed_dim)
    fail("embed_dim must be the width of the image tower, ", features);
  return std::make_shared<TimmTowerArchitecture>(
      std::move(trunk), TowerProjection{head, embed_dim, vision_cfg.take("timm_proj_bias", false)});
}

}  // namespace diptych
