#pragma once

#include <deque>

#include "models/text/tower.h"

// open_clip's HFTextEncoder: one of Transformers' text models, a pooling and a projection.
namespace diptych {

// Captions without their padding, which no other token sees.
struct TextRows {
  PackedTokens tokens;
  std::vector<int32_t> positions;  // Rows of the model's table of them.
};

// Its last hidden states, [rows, width] in fp32, for the rows that are kept.
class TextModel : public Layer<at::Tensor(const TextRows& rows, Keep keep, const Dropout& dropout)> {
 public:
  using Layer::Layer;
  virtual LayerGroups layer_groups() const = 0;
};

// Attention with a matrix for each of q, k and v.
class SplitAttention : public TokenMixer {
 public:
  struct Options {
    int64_t width;
    Init init;
    std::array<const char*, 4> names;  // In the order in which the model lists them, with the result's matrix last.
    size_t query;                      // Which of those is the queries'. Keys come before values.
  };
  SplitAttention(const Scope& scope, const Options& options);

 private:
  at::Tensor forward(const Activation& x, const BlockPass& pass) const override;

  size_t query_;
  std::deque<Linear> layers_;
};

class HubTextTower : public TextTower {
 public:
  HubTextTower(const Scope& scope, const TextConfig& config, int64_t embed_dim);

  // The projection is in no group, and so is never frozen.
  LayerGroups layer_groups() const override { return model_->layer_groups(); }
  std::vector<LayerNorm*> norms_left_by_locks() override;

 private:
  Encoded forward(const PackedTokens& tokens, const Dropout& dropout) const override;
  TextRows without_padding(const PackedTokens& tokens) const;

  HubTextConfig config_;
  std::unique_ptr<TextModel> model_;
  std::deque<Linear> projection_;
};

}  // namespace diptych
