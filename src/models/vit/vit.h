#pragma once

#include "models/encoder.h"
#include "models/vit/patch_embedding.h"
#include "models/vit/pools.h"

namespace diptych {

// The blocks of open_clip's ViT or of timm's, as that library starts them.
MakeBlock vit_blocks(const VitConfig& config);

// A vision transformer with blocks of any kind, under open_clip's parameter names or under timm's.
class Vit : public ImageEncoder {
 public:
  Vit(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess, const MakeBlock& make_block);

  LayerGroups layer_groups() const override;

 private:
  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override;
  at::Tensor pool(const at::Tensor& tokens) const;

  // What the config leaves out is null.
  VitConfig config_;
  PatchEmbedding embedding_;
  Parameter* projection_;
  std::unique_ptr<LayerNorm> norm_pre_;
  Transformer transformer_;
  std::unique_ptr<QueryPooler> pooler_;
  LayerNorm norm_;
  std::unique_ptr<LatentPool> latent_pool_;
  std::unique_ptr<Linear> pre_logits_;
};

}  // namespace diptych
