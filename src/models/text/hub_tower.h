#pragma once

#include <deque>

#include "models/text/tower.h"

// open_clip's HFTextEncoder: one of Transformers' text models, a pooling and a projection.
namespace diptych {

// Captions as packed rows. No token sees the padding, so it is left out or hidden.
struct TextRows {
  at::Tensor ids;
  at::Tensor positions;  // Rows of the model's table of them.
  Sequences sequences;
};

// Its last hidden states, [rows, width] in fp32, for the rows that are kept.
class TextModel : public Layer<at::Tensor(const TextRows& rows, const Dropout& dropout)> {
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

  at::Tensor encode_padded(const at::Tensor& ids) const override;

  // The projection is in no group, and so is never frozen.
  LayerGroups layer_groups() const override { return model_->layer_groups(); }
  std::vector<LayerNorm*> norms_left_by_locks() override;

 private:
  Encoded forward(const PackedTokens& tokens, const Dropout& dropout) const override;
  TextRows without_padding(const PackedTokens& tokens) const;
  Keep kept() const {
    return config_.pool == HubPool::kMean || config_.pool == HubPool::kMax ? Keep::kAll : Keep::kFirst;
  }
  at::Tensor project(Activation pooled) const;

  HubTextConfig config_;
  std::unique_ptr<TextModel> model_;
  std::deque<Linear> projection_;
};

}  // namespace diptych
