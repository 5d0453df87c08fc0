#pragma once

#include "base/json.h"
#include "data/loader.h"
#include "device/options.h"
#include "dist/options.h"
#include "eval/options.h"
#include "models/request.h"

// The jobs that run a model without training it.
namespace diptych {

struct InferenceOptions {
  ModelRequest model;
  RuntimeOptions runtime;
  LoaderOptions loader;
  ClassifierChanges changes;
};

// Spreads the work over the ranks, and gives the result to `report` on the first. If they were not all started with the
// same `command`, as in a sweep under one srun, or cannot meet, each works and reports by itself.
void evaluate_on_ranks(LaunchOptions launch, const InferenceOptions& options, const EvalSets& sets,
                       const std::string& command, const std::function<void(const Json&)>& report);

// In order, showing the progress under `title`.
void for_each_image_batch(const std::vector<std::unique_ptr<Source>>& sources, const LoaderOptions& options,
                          const std::string& title, const std::function<void(const Batch&)>& take);

// Each writes unit-length rows to `output`, an .npy file, and their names to the .txt file beside it.
void embed_images(const InferenceOptions& options, const std::vector<std::string>& addresses, const TableOptions& table,
                  const fs::path& output);
void embed_texts(const InferenceOptions& options, const fs::path& lines, const fs::path& output);

}  // namespace diptych
