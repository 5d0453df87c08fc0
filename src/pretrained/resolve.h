#pragma once

#include "models/classifier/config.h"
#include "models/clip/description.h"
#include "pretrained/request.h"

// Each finds a model's config and weights, downloading them if need be. With a `checkpoint`, the request's weights are
// not fetched.
namespace diptych {

// What the towers of a new model start from, under its names.
struct TowerWeights {
  StateDict weights;
  std::vector<std::string> whole;  // The prefixes under which they must give every parameter.
  std::vector<std::string> heads;  // Those under which they may give others, or none.
  std::vector<fs::path> files;
};

struct ResolvedModel {
  ModelDescription description;
  std::vector<fs::path> weight_files;    // Empty if the request names no weights.
  std::optional<ClipConfig> trained_as;  // The config that came with the weights, if one did.
  std::string source;                    // Of the weights, as in StartingWeights.
  bool is_resumed = false;
  WeightReading reading;
  TowerWeights towers;  // Empty until `find_tower_weights`.
};

// The activation and the preprocessing come from `--model`, then from the weights (their tag, folder or own record),
// then from the flags; the later wins.
ResolvedModel resolve_model(const ModelRequest& request, const std::optional<ResumedFile>& checkpoint = std::nullopt);

struct ResolvedClassifier {
  // Gives up the head that the weights have, if any.
  void replace_head(Classes classes);
  bool is_clip_tower() const { return !clip_cfg.is_null(); }

  std::string name;
  ClassifierConfig config;
  std::vector<fs::path> weight_files;  // Empty if the request names no weights.
  std::string source;                  // Of those.
  StateDict weights;
  std::set<std::string> new_parts;  // The prefixes of the parameters that the weights are not to give.
  bool is_described = false;        // The config came with the weights.
  bool has_any_size = false;        // See StoredConfig.
  Json clip_cfg;                    // Of the model whose image tower it is. Otherwise null.
};

// A classifier, or a CLIP model's image tower with no head.
ResolvedClassifier resolve_classifier(const ModelRequest& request, const ClassifierChanges& changes,
                                      const std::optional<ResumedFile>& checkpoint = std::nullopt);

// False for a CLIP model.
bool names_classifier(const ModelRequest& request);

// `resolve_model` without looking for weights, or for a tokenizer.
ModelDescription describe_model(const ModelRequest& request);

// The tokenizer of a model, which needs no weights; CLIP's usual one if the request names none.
Tokenizer tokenizer_for(const ModelRequest& request);

}  // namespace diptych
