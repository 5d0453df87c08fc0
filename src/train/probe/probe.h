#pragma once

#include <nlohmann/json.hpp>

#include "pretrained/request.h"
#include "train/probe/discriminant.h"
#include "train/probe/examples.h"

namespace diptych {

struct ProbeOptions {
  std::optional<ModelRequest> clip;    // The model whose image tower the encoder is, if it is one.
  std::vector<std::string> templates;  // Empty for the default.
  bool needs_every_class = true;       // If not, the examples are a sample, which may miss some.
};

struct Probe {
  LinearHead head;
  Json scores;  // `estimated_top1` and `zeroshot_top1`, where there are such, and `num_samples`.
};

// A linear probe: the best head for a frozen encoder. It logs what it has found. A collective.
Probe fit_probe(const Group& group, const Classifier& model, const Examples& examples, const ProbeOptions& options);

}  // namespace diptych
