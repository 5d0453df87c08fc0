#pragma once

#include "models/encoder.h"
#include "models/vit/pools.h"

namespace diptych {

// SigLIP 2's ViT for images of any aspect ratio, under the names of timm's NaFlexVit.
struct NaFlexConfig {
  TransformerConfig transformer;
  int64_t patch_size = 16;
  Size table{16, 16};                                     // The grid of positions, which is resized to each image's.
  Interpolation interpolation = Interpolation::kBicubic;  // Of that table. Transformers' is bilinear.
};

// From a batch's pixels, in which image i has the size `sizes[i]`, to a packed row for each patch.
class NaFlexEmbedding : public Layer<at::Tensor(const at::Tensor& pixels, std::span<const Size> sizes)> {
 public:
  NaFlexEmbedding(const Scope& scope, const NaFlexConfig& config, const PreprocessConfig& preprocess);

 private:
  at::Tensor forward(const at::Tensor& pixels, std::span<const Size> sizes) const override;
  at::Tensor patches(const at::Tensor& pixels, std::span<const Size> sizes) const;
  at::Tensor positions(std::span<const Size> sizes) const;

  NaFlexConfig config_;
  PreprocessConfig preprocess_;
  Parameter& table_;
  Linear projection_;
};

class NaFlexVit : public ImageEncoder {
 public:
  NaFlexVit(const Scope& scope, const NaFlexConfig& config, const PreprocessConfig& preprocess);

  LayerGroups layer_groups() const override { return groups_around(*this, transformer_, {&norm_}, {&pool_}, nullptr); }

 private:
  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override;

  int64_t patch_size_;
  NaFlexEmbedding embedding_;
  Transformer transformer_;
  LayerNorm norm_;
  LatentPool pool_;
};

// Null for any other encoder.
const NaFlexConfig* as_naflex(const Architecture& encoder);

extern const Family kNaFlexFamily;

}  // namespace diptych
