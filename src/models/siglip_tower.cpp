#include <cmath>

#include "models/attention_pool.h"
#include "models/image_tower.h"
#include "models/vit.h"

namespace diptych {
namespace {

// timm's AttentionPoolLatent: one learned query, and then an MLP.
class LatentPool {
 public:
  LatentPool(const Scope& scope, const TransformerConfig& config)
      : config_(config),
        latent_(scope.declare("latent", {1, 1, config.width}, Init::normal(1 / std::sqrt(config.width)))),
        q_(declare(scope / "q", config.width, config.width)),
        kv_(declare(scope / "kv", config.width, 2 * config.width)),
        proj_(declare(scope / "proj", config.width, config.width)),
        norm_(make_norm(scope / "norm", config)),
        fc1_(declare(scope / "mlp.fc1", config.width, config.mlp_width)),
        fc2_(declare(scope / "mlp.fc2", config.mlp_width, config.width)) {}

  at::Tensor operator()(const at::Tensor& tokens) const {
    const std::vector<at::Tensor> weights = kv_.weight().chunk(2);
    const at::Tensor x = proj_(attend_with_one_query(q_(latent_->tracked()[0]), tokens, weights[0], weights[1],
                                                     kv_.bias().chunk(2)[1], config_.heads));
    return x.add(fc2_(activated(fc1_(norm_(x)), config_.gelu)));
  }

 private:
  static Dense declare(const Scope& scope, int64_t inputs, int64_t outputs) {
    return {scope, inputs, outputs, vit_matrix_init(WeightInit::kTimm, inputs, outputs)};
  }

  TransformerConfig config_;
  Parameter* latent_;
  Dense q_, kv_, proj_;
  LayerNorm norm_;
  Dense fc1_, fc2_;
};

// open_clip's TimmModel around one of timm's SigLIP ViTs.
class SiglipTower : public ImageTower {
 public:
  SiglipTower(const Scope& trunk, const SiglipTowerConfig& config, const PreprocessConfig& preprocess)
      : embed_(declare_timm_embedding(trunk, config, preprocess, WeightInit::kTimm, /*class_token=*/nullptr)),
        transformer_(trunk, config.transformer, timm_block_init(config.transformer, WeightInit::kTimm)),
        norm_(make_norm(trunk / "norm", config.transformer)),
        pool_(trunk / "attn_pool", config.transformer) {}

  Encoded operator()(const at::Tensor& pixels, const ImagePass& pass) const override {
    return {pool_(on_rows(through(transformer_, embed_(pixels, pass.kept_patches)), norm_))};
  }

  void set_recompute(bool recompute) override { transformer_.set_recompute(recompute); }

 private:
  PatchEmbedding embed_;
  Transformer transformer_;
  LayerNorm norm_;
  LatentPool pool_;
};

}  // namespace

std::unique_ptr<ImageTower> make_image_tower(const Scope& scope, const SiglipTowerConfig& config,
                                             const PreprocessConfig& preprocess, int64_t /*embed_dim*/) {
  return std::make_unique<SiglipTower>(scope / "trunk", config, preprocess);
}

}  // namespace diptych
