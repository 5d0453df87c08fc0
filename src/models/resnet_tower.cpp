#include <ATen/ops/cat.h>

#include <cmath>

#include "models/attention_pool.h"
#include "models/image_tower.h"
#include "models/resnet.h"

namespace diptych {
namespace {

// open_clip's ModifiedResNet. Its pooling has the mean of the feature map as the query.
class ResNetTower : public ImageTower {
 public:
  ResNetTower(const Scope& scope, const ResNetTowerConfig& config, const PreprocessConfig& preprocess,
              int64_t embed_dim)
      : heads_(config.heads),
        width_(config.width()),
        trunk_(scope, config.trunk, preprocess),
        positions_(scope.declare("attnpool.positional_embedding",
                                 {1 + config.grid().width * config.grid().height, width_}, init())),
        k_proj_(declare(scope / "attnpool.k_proj", width_)),
        q_proj_(declare(scope / "attnpool.q_proj", width_)),
        v_proj_(declare(scope / "attnpool.v_proj", width_)),
        c_proj_(declare(scope / "attnpool.c_proj", embed_dim)) {}

  Encoded operator()(const at::Tensor& pixels, const ImagePass& pass) const override {
    const at::Tensor map = trunk_.feature_map(pixels, pass.statistics).to(at::kFloat).flatten(1, 2);
    const at::Tensor tokens = at::cat({map.mean(1, /*keepdim=*/true), map}, 1).add(positions_->tracked());
    return {c_proj_(attend_with_one_query(q_proj_(tokens.select(1, 0)), tokens, k_proj_.weight(), v_proj_.weight(),
                                          v_proj_.bias(), heads_))};
  }

  void set_recompute(bool recompute) override { trunk_.set_recompute(recompute); }
  void sync_statistics(const Group& group) override { trunk_.sync_statistics(group); }

 private:
  Init init() const { return Init::normal(1 / std::sqrt(width_)); }
  Dense declare(const Scope& scope, int64_t outputs) const {
    return {scope, width_, outputs, init(), Init::by_fan_in(width_)};
  }

  int64_t heads_;
  int64_t width_;

  // In the order of open_clip's parameters.
  ResNet trunk_;
  Parameter* positions_;
  Dense k_proj_, q_proj_, v_proj_, c_proj_;
};

}  // namespace

std::unique_ptr<ImageTower> make_image_tower(const Scope& scope, const ResNetTowerConfig& config,
                                             const PreprocessConfig& preprocess, int64_t embed_dim) {
  return std::make_unique<ResNetTower>(scope, config, preprocess, embed_dim);
}

}  // namespace diptych
