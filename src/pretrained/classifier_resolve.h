#pragma once

#include <set>

#include "io/file.h"
#include "models/classifier/config.h"
#include "nn/store.h"
#include "pretrained/request.h"

namespace diptych {

struct ResolvedClassifier {
  // Gives up the head that the weights have, if any.
  void replace_head(Classes classes);

  std::string name;
  ClassifierConfig config;
  StateDict weights;  // Empty if the request names none.
  std::string weights_name;
  std::set<std::string> new_parts;  // The prefixes of the parameters that the weights are not to give.
};

// Finds a classifier's config and weights, or those of a CLIP model's image tower, downloading them if need be.
ResolvedClassifier resolve_classifier(const ModelRequest& request, const ClassifierChanges& changes,
                                      const std::optional<ResumedFile>& checkpoint = std::nullopt);

// False for a CLIP model, and for a name that is unknown.
bool names_classifier(const ModelRequest& request);

}  // namespace diptych
