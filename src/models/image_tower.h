#pragma once

#include "models/batch_norm.h"
#include "models/config.h"
#include "models/encoded.h"

namespace diptych {

// How a batch of images is run. The default is for evaluating.
struct ImagePass {
  Statistics statistics = Statistics::kRunning;
  std::vector<int32_t> kept_patches;  // [images, kept], if some are dropped.
  bool wants_tokens = false;
};

class ImageTower {
 public:
  virtual ~ImageTower() = default;

  // Takes bytes [images, height, width, 3]. The tokens are [images, tokens, width].
  virtual Encoded operator()(const at::Tensor& pixels, const ImagePass& pass) const = 0;

  virtual void set_recompute(bool recompute) = 0;
  virtual void sync_statistics(const Group& /*group*/) {}
};

// In vit_tower.cpp, siglip_tower.cpp and resnet_tower.cpp.
std::unique_ptr<ImageTower> make_image_tower(const Scope& scope, const VitTowerConfig& config,
                                             const PreprocessConfig& preprocess, int64_t embed_dim);
std::unique_ptr<ImageTower> make_image_tower(const Scope& scope, const SiglipTowerConfig& config,
                                             const PreprocessConfig& preprocess, int64_t embed_dim);
std::unique_ptr<ImageTower> make_image_tower(const Scope& scope, const ResNetTowerConfig& config,
                                             const PreprocessConfig& preprocess, int64_t embed_dim);

}  // namespace diptych
