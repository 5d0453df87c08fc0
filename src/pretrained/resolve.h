#pragma once

#include "io/file.h"
#include "models/clip/description.h"
#include "pretrained/request.h"

namespace diptych {

struct ResolvedModel {
  ModelDescription description;
  std::vector<fs::path> weight_files;    // Empty if the request names no weights.
  std::optional<ClipConfig> trained_as;  // The config that came with the weights, if one did.
  std::string source;                    // Of the weights, as in StartingWeights.
  bool is_resumed = false;
  Verify verify = Verify::kEverything;  // Of the weight files.
};

// Finds a model's config and weights, downloading them if need be. The activation and the preprocessing come from
// `--model`, then from the weights (their tag, folder or own record), then from the flags; the later wins.
// With a `checkpoint`, the request's weights are not fetched.
ResolvedModel resolve_model(const ModelRequest& request, const std::optional<ResumedFile>& checkpoint = std::nullopt);

// `preprocess_cfg`, with what the request sets of it.
Json with_flags(Json preprocess_cfg, const ModelRequest& request);

// `resolve_model` without looking for weights, or for a tokenizer.
ModelDescription describe_model(const ModelRequest& request);

// The tokenizer of a model, which needs no weights; CLIP's usual one if the request names none.
Tokenizer tokenizer_for(const ModelRequest& request);

}  // namespace diptych
