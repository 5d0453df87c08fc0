#pragma once

#include "io/file.h"
#include "models/description.h"
#include "models/request.h"

namespace diptych {

struct ResolvedModel {
  ModelDescription description;
  std::vector<fs::path> weight_files;    // Empty if the request names no weights.
  std::optional<ClipConfig> trained_as;  // The config that came with the weights, if one did.
  std::string source;                    // Of the weights, as in StartingWeights.
  bool is_resumed = false;
};

// Finds a model's config and weights, downloading them if need be. The activation and the preprocessing come from
// `--model`, then from the weights (their tag, folder or own record), then from the flags; the later wins.
// A `checkpoint` to resume takes the place of the request's weights, which are then not fetched.
ResolvedModel resolve_model(const ModelRequest& request, const std::optional<fs::path>& checkpoint = std::nullopt);

// `preprocess_cfg`, with what the request sets of it.
Json with_flags(Json preprocess_cfg, const ModelRequest& request);

// `resolve_model` without looking for weights, or for a tokenizer.
ModelDescription describe_model(const ModelRequest& request);

// The tokenizer of a model, which needs no weights; CLIP's usual one if the request names none.
Tokenizer tokenizer_for(const ModelRequest& request);

// The files of a tag of `model`, of `hf-hub:REPO`, of a folder or of a file.
std::vector<fs::path> find_weight_files(const std::string& source, const std::string& model,
                                        const std::string& cache_dir);

}  // namespace diptych
