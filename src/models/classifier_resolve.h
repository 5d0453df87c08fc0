#pragma once

#include <set>

#include "io/file.h"
#include "models/classifier_config.h"
#include "models/request.h"
#include "params/store.h"

namespace diptych {

// What a folder `step_N` keeps its checkpoint in.
constexpr const char* kStepFile = "checkpoint.pt";

// "head." or "fc."
std::string head_prefix(const ClassifierConfig& config);

struct ResolvedClassifier {
  // Gives up the head that the weights have, if any.
  void replace_head(Classes classes);

  std::string name;
  ClassifierConfig config;
  WeightInit init = WeightInit::kTimm;
  StateDict weights;  // Empty if the request names none.
  std::string weights_name;
  std::set<std::string> new_parts;  // The prefixes of the parameters that the weights are not to give.
};

// Finds a classifier's config and weights, or those of a CLIP model's image tower, downloading them if need be. A
// `checkpoint` to resume takes the place of the request's weights.
ResolvedClassifier resolve_classifier(const ModelRequest& request, const ClassifierChanges& changes,
                                      const std::optional<fs::path>& checkpoint = std::nullopt);

// False for a CLIP model, and for a name that is unknown.
bool names_classifier(const ModelRequest& request);

}  // namespace diptych
