#pragma once

#include "models/text/hub_tower.h"
#include "nn/embedding.h"

namespace diptych {

// Transformers' BertModel, RobertaModel or XLMRobertaModel. With its dense pooler, it gives that layer's result.
class Bert : public TextModel {
 public:
  Bert(const Scope& scope, const TextConfig& config, const HubTextConfig& hub);

  LayerGroups layer_groups() const override { return groups_around(*this, transformer_, {pooler_.get()}, {}, nullptr); }

 private:
  at::Tensor forward(const TextRows& rows, const Dropout& dropout) const override;

  Module embeddings_;
  Embedding words_;
  std::unique_ptr<Embedding> positions_, token_types_;
  std::unique_ptr<LayerNorm> norm_;
  Transformer transformer_;
  std::unique_ptr<Linear> pooler_;  // May be null.
};

}  // namespace diptych
