#pragma once

#include "models/text/hub_tower.h"
#include "nn/embedding.h"

namespace diptych {

// The encoder of Transformers' M2M100Model, which is NLLB's.
class M2m100Encoder : public TextModel {
 public:
  M2m100Encoder(const Scope& scope, const TextConfig& config, const HubTextConfig& hub);

  LayerGroups layer_groups() const override { return groups_around(*this, transformer_, {&norm_}, {}, nullptr); }

 private:
  at::Tensor forward(const TextRows& rows, const Dropout& dropout) const override;

  double scale_;
  at::Tensor positions_;  // Sines and cosines, which do not train.
  Embedding words_;
  Transformer transformer_;
  LayerNorm norm_;
};

}  // namespace diptych
