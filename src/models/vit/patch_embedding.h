#pragma once

#include <span>

#include "base/random.h"
#include "models/vit/config.h"
#include "nn/linear.h"

namespace diptych {

struct ImageTokens {
  at::Tensor tokens;     // [images, tokens, width], in fp32.
  at::Tensor positions;  // [images * tokens]. Undefined unless patches were dropped.
};

// Turns pixels into a transformer's input. If `kept` is not empty it is [images, kept], and the other patches are never
// embedded.
class PatchEmbedding : public Layer<ImageTokens(const at::Tensor& pixels, std::span<const int32_t> kept)> {
 public:
  PatchEmbedding(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess);

 private:
  ImageTokens forward(const at::Tensor& pixels, std::span<const int32_t> kept) const override;

  int64_t patch_size_;
  PreprocessConfig preprocess_;
  Parameter* class_token_ = nullptr;
  Parameter* positions_;
  std::unique_ptr<Linear> projection_;
};

// The numbers, in order, of those of an image's `patches` that are left when the share `rate` is dropped.
std::vector<int32_t> draw_kept_patches(int64_t patches, double rate, Random random);

}  // namespace diptych
