#pragma once

#include "base/random.h"
#include "models/encoder.h"
#include "models/vit/config.h"
#include "nn/convolution.h"

namespace diptych {

struct ImageTokens {
  at::Tensor tokens;     // [images, tokens, width], in fp32.
  at::Tensor positions;  // [images * tokens]. Undefined unless patches were dropped.
};

// timm's ConvStem as MobileCLIP has it: convolutions of 4, 2 and 2 pixels, which together make patches of 16. It takes
// the first one's patches, [images, rows, columns, 48], and gives [images * patches, width].
class ConvStem : public Layer<at::Tensor(const at::Tensor& patches, Statistics statistics)> {
 public:
  static constexpr int64_t kFirstSide = 4;
  ConvStem(const Scope& scope, int64_t hidden, int64_t width);

 private:
  at::Tensor forward(const at::Tensor& patches, Statistics statistics) const override;

  Linear first_;
  BatchNorm first_norm_;
  PatchConvolution second_;
  BatchNorm second_norm_;
  PatchConvolution third_;
};

// Turns pixels into a transformer's input. Patches that the pass drops are never embedded, except by convolutions.
class PatchEmbedding : public Layer<ImageTokens(const at::Tensor& pixels, const ImagePass& pass)> {
 public:
  PatchEmbedding(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess);

 private:
  ImageTokens forward(const at::Tensor& pixels, const ImagePass& pass) const override;

  int64_t patch_size_;
  PreprocessConfig preprocess_;
  Parameter* class_token_ = nullptr;
  Parameter* positions_;
  std::unique_ptr<Linear> projection_;  // Either this or the next is null.
  std::unique_ptr<ConvStem> stem_;
};

// The numbers, in order, of those of an image's `patches` that are left when the share `rate` is dropped.
std::vector<int32_t> draw_kept_patches(int64_t patches, double rate, Random random);

}  // namespace diptych
