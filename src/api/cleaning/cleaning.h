#pragma once

#include "api/inference.h"
#include "data/collection.h"

// The jobs that run a model over a collection. All ranks call them, and each takes up what a killed job has done.
namespace diptych {

struct CleaningOptions {
  InferenceOptions inference;
  CollectionOptions input;
  std::string output, html;
};

// Writes the tables that docs/cleaning.md describes.
void score_data(const Group& group, const CleaningOptions& options, const PromptFiles& prompts);

struct DuplicateOptions {
  std::string against;              // Another set, such as that for validation.
  std::optional<double> threshold;  // A cosine that is enough alone. Without it, the pixels must agree too.
};
void find_duplicates(const Group& group, const CleaningOptions& options, const DuplicateOptions& duplicates);

// Writes a folder as clip-retrieval's inference does.
void embed_for_clip_retrieval(const Group& group, const CleaningOptions& options);

}  // namespace diptych
