#include "models/encoder.h"
#include "models/families.h"

namespace diptych {
namespace {

class TimmTower : public ImageEncoder {
 public:
  TimmTower(const Scope& scope, const Architecture& trunk, const PreprocessConfig& preprocess, int64_t projected)
      : Encoder(scope), trunk_(trunk.build(child("trunk"), preprocess)) {
    decay_all_matrices(*trunk_);
    if (projected == 0) return;
    const Head head = trunk.head(projected);
    head_.emplace(child("trunk." + head.name), std::vector{projected, trunk.outline(preprocess.size).features},
                  head.weight, head.bias, Arithmetic::kFloat32);
  }

  LayerGroups layer_groups() const override {
    LayerGroups groups = trunk_->layer_groups();
    if (head_) std::ranges::copy(head_->parameters(), std::back_inserter(groups.back()));
    return groups;
  }

 private:
  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override {
    const at::Tensor features = (*trunk_)(pixels, pass).embeddings;
    return {head_ ? (*head_)(features) : features};
  }

  std::unique_ptr<ImageEncoder> trunk_;
  std::optional<Linear> head_;
};

class TimmTowerArchitecture : public Architecture {
 public:
  // `projected` is the head's width, or 0 for none.
  TimmTowerArchitecture(Pointer trunk, int64_t projected) : trunk_(std::move(trunk)), projected_(projected) {}

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    return std::make_unique<TimmTower>(scope, *trunk_, preprocess, projected_);
  }

  Outline outline(Size image) const override {
    Outline outline = trunk_->outline(image);
    outline.multiply_adds += outline.features * projected_;
    if (projected_ > 0) outline.features = projected_;
    if (!outline.positions.empty()) outline.positions = "trunk." + outline.positions;
    return outline;
  }

  Json describe() const override {
    Json json = trunk_->describe();
    json["num_classes"] = projected_;
    return json;
  }

  Pointer as_trunk(StateDict& weights) const override {
    weights = weights_under(weights, "trunk.");
    const std::string head = trunk_->head(projected_).name + ".";
    std::erase_if(weights, [&](const auto& entry) { return entry.first.starts_with(head); });
    return trunk_;
  }

 private:
  Pointer trunk_;
  int64_t projected_;
};

}  // namespace

// `timm_model_args` is diptych's own key, for a model of a size that timm has no name for.
Architecture::Pointer timm_tower(Fields& vision_cfg, int64_t embed_dim) {
  const auto name = vision_cfg.take<std::string>("timm_model_name", "");
  if (name.empty()) return nullptr;
  if (!timm_model(name)) fail("vision_cfg.timm_model_name = \"", name, "\" is not built yet");
  const auto projection = vision_cfg.has("timm_proj") ? vision_cfg.take<std::string>("timm_proj", "") : "linear";
  const bool is_own_head = projection.empty();
  if (!is_own_head && projection != "none")
    fail("vision_cfg.timm_proj = \"", projection, "\" is not built yet: null and \"none\" are");
  const auto pool = vision_cfg.has("timm_pool") ? vision_cfg.take<std::string>("timm_pool", "") : "avg";
  if (pool.empty()) fail("an empty vision_cfg.timm_pool is not built yet");
  vision_cfg.expect_defaults({{"timm_model_pretrained", false}, {"timm_drop_path", 0}});

  Fields arguments = vision_cfg.take_object("timm_model_args");
  Architecture::Pointer trunk = timm_model(name, arguments, pool).value_or(TimmModel()).encoder;
  arguments.expect_no_more();
  const int64_t features = trunk->outline({}).features;
  if (!is_own_head && features != embed_dim) fail("embed_dim must be the width of the image tower, ", features);
  return std::make_shared<TimmTowerArchitecture>(std::move(trunk), is_own_head ? embed_dim : 0);
}

}  // namespace diptych
