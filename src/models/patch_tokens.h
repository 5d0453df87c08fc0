#pragma once

#include "base/random.h"
#include "models/encoded.h"
#include "models/transformer.h"

// What the vision transformers share. Tokens are [images, tokens, width], in fp32.
namespace diptych {

LayerNorm make_norm(const Scope& scope, const TransformerConfig& config);

// Turns pixels into a transformer's input.
struct PatchEmbedding {
  Linear projection;
  Parameter* class_token;  // May be null.
  Parameter* positions;
  int64_t patch_size;
  PreprocessConfig preprocess;
  at::ScalarType compute_type;

  // If `kept` is not empty it is [images, kept], and the other patches are never embedded.
  at::Tensor operator()(const at::Tensor& pixels, std::span<const int32_t> kept = {}) const;
};

// The numbers, in order, of those of an image's `patches` that are left when the share `rate` is dropped.
std::vector<int32_t> draw_kept_patches(int64_t patches, double rate, Random random);

// Runs `step` on the rows of `tokens`.
template <class Step>
at::Tensor on_rows(const at::Tensor& tokens, const Step& step) {
  const at::Tensor rows = step(tokens.flatten(0, 1));
  return rows.view({tokens.size(0), -1, rows.size(1)});
}

at::Tensor through(const Transformer& transformer, const at::Tensor& tokens, Keep keep = Keep::kAll,
                   const Dropout& dropout = {});

// The last norm, and the pooling of tokens that start with a class token. Also gives the other tokens.
Encoded pool(const at::Tensor& tokens, const VisionConfig& config, const LayerNorm& norm);

}  // namespace diptych
