#include <cmath>

#include "models/attention_pool.h"
#include "models/image_tower.h"
#include "models/patch_tokens.h"

namespace diptych {
namespace {

Init like_embedding(const VisionConfig& config) { return Init::normal(1 / std::sqrt(config.transformer.width)); }

// open_clip's VisionTransformer.
class VitTower : public ImageTower {
 public:
  VitTower(const Scope& scope, const VitTowerConfig& config, const PreprocessConfig& preprocess, int64_t embed_dim)
      : config_(config),
        pooled_width_(config.pooler_queries > 0 ? embed_dim : config.transformer.width),
        class_embedding_(scope.declare("class_embedding", {config.transformer.width}, like_embedding(config))),
        positional_embedding_(scope.declare("positional_embedding", {1 + config.patches(), config.transformer.width},
                                            like_embedding(config))),
        proj_(scope.declare("proj", {pooled_width_, embed_dim}, like_embedding(config))),
        embed_{declare_convolution(scope), class_embedding_, positional_embedding_,
               config.patch_size,          preprocess,       scope.runtime().compute_type()},
        ln_pre_(config.has_ln_pre ? std::optional(make_norm(scope / "ln_pre", config.transformer)) : std::nullopt),
        transformer_(scope / "transformer", config.transformer, BlockInit::as_pytorch(config.transformer)),
        pooler_(config.pooler_queries > 0 ? std::optional(QueryPooler(scope / "attn_pool", config, embed_dim))
                                          : std::nullopt),
        ln_post_(scope / "ln_post", pooled_width_, config.transformer.norm_eps) {
    if (pooler_) config_.norm_after_pool = false;  // As in open_clip.
  }

  Encoded operator()(const at::Tensor& pixels, const ImagePass& pass) const override {
    const bool needs_all = config_.average_pool || pass.wants_tokens;
    at::Tensor x = embed_(pixels, pass.kept_patches);
    if (ln_pre_) x = on_rows(x, *ln_pre_);
    x = through(transformer_, x, needs_all || pooler_ ? Keep::kAll : Keep::kFirst);
    if (pooler_) x = (*pooler_)(x, needs_all ? pooler_->queries() : 1);
    const auto [pooled, tokens] = pool(x, config_, ln_post_);
    return {pooled.mm(proj_->tracked()), pass.wants_tokens ? tokens : at::Tensor()};
  }

  void set_recompute(bool recompute) override { transformer_.set_recompute(recompute); }

 private:
  Linear declare_convolution(const Scope& scope) const {
    const int64_t side = config_.patch_size;
    return {scope.declare("conv1.weight", {config_.transformer.width, 3, side, side}, Init::by_fan_in(3 * side * side)),
            nullptr, Rounding::kNever};  // The faint texture of a bright patch would drown in the rounding.
  }

  VitTowerConfig config_;
  int64_t pooled_width_;

  // In the order of open_clip's parameters.
  Parameter* class_embedding_;
  Parameter* positional_embedding_;
  Parameter* proj_;
  PatchEmbedding embed_;
  std::optional<LayerNorm> ln_pre_;
  Transformer transformer_;
  std::optional<QueryPooler> pooler_;
  LayerNorm ln_post_;
};

}  // namespace

std::unique_ptr<ImageTower> make_image_tower(const Scope& scope, const VitTowerConfig& config,
                                             const PreprocessConfig& preprocess, int64_t embed_dim) {
  return std::make_unique<VitTower>(scope, config, preprocess, embed_dim);
}

}  // namespace diptych
