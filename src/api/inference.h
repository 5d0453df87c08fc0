#pragma once

#include "base/json.h"
#include "base/strings.h"
#include "data/loader.h"
#include "device/options.h"
#include "dist/options.h"
#include "eval/options.h"
#include "pretrained/request.h"

// What the jobs that run a model without training it have in common.
namespace diptych {

struct InferenceOptions {
  ModelRequest model;
  RuntimeOptions runtime;
  LoaderOptions loader;
  ClassifierChanges changes;
};

class Group;
struct ResolvedModel;
struct Runtime;

// Runs `job` on all ranks together. If they were not all started with the same `command`, as in a sweep under one srun,
// or the rendezvous fails, each runs it by itself.
void share_job(LaunchOptions launch, const std::function<std::string()>& command,
               const std::function<void(const Group&)>& job);

// What stored embeddings are known by.
struct ModelIdentity {
  std::string name;
  int64_t digest = 0;  // Changes with anything that decides them.
  int64_t width = 0;
  Strings weights;    // Absolute paths.
  int64_t stamp = 0;  // Of those files.
};
ModelIdentity identify(const ResolvedModel& model, const Runtime& runtime, PixelMode pixel_mode);

// In order, showing the progress under `title`. An image that cannot be read is passed over with a warning, and those
// warnings are returned.
using Faults = std::vector<std::string>;
[[nodiscard]] Faults for_each_image_batch(const std::vector<std::unique_ptr<Source>>& sources, LoaderOptions options,
                                          const std::string& title, const std::function<void(const Batch&)>& take);

// A copy of image `i`, as the model sees it.
Image picture_in(const Batch& batch, int64_t i);

// The reverse, for the loader that `feeding` describes.
Batch batch_of(std::span<const Image* const> pictures, const LoaderOptions& feeding);

// 0 if it is not known.
int64_t count_images(const std::vector<std::unique_ptr<Source>>& sources);

}  // namespace diptych
