#include "api/inference.h"

#include "base/log.h"
#include "base/progress.h"
#include "dist/agreement.h"
#include "dist/launch.h"
#include "eval/zero_shot.h"
#include "formats/embedding_cache.h"
#include "io/digest.h"
#include "pretrained/resolve.h"

namespace diptych {
namespace {

// One rank of some other job may be running this by itself.
constexpr double kRendezvousSeconds = 60;

// The last release that gave other embeddings for the same model and image. Changing it makes stored ones obsolete.
constexpr std::string_view kEmbeddingsSince = "0.1.0";

}  // namespace

void share_job(LaunchOptions launch, const std::function<std::string()>& command,
               const std::function<void(const Group&)>& job) {
  launch.most_rendezvous_seconds = kRendezvousSeconds;
  bool is_shared = false;
  try {
    run_on_ranks(launch, [&](const Group& group) {
      std::string own;
      try {
        if (group.size() > 1) own = command();
      } catch (const Error& error) {
        own = error.what();  // The job will say so too, alone or with the others.
      }
      is_shared = !all_reduce_or(group, broadcast_string(group, own) != own);
      if (is_shared) job(group);
    });
  } catch (const Error& error) {
    if (is_shared || launch.nproc > 1 || !launch.url.empty()) throw;
    log::own_warning("Working alone: ", error.what());
  }
  log::set_rank(0);
  if (!is_shared) job(Group());
}

ModelIdentity identify(const ResolvedModel& model, const Runtime& runtime, PixelMode pixel_mode) {
  const ModelDescription& description = model.description;
  ModelIdentity identity{.name = description.name, .width = description.config.embed_dim};
  std::string stamps;
  for (const fs::path& file : model.weight_files) stamps += stamp_of(identity.weights.emplace_back(fs::absolute(file)));
  identity.stamp = digest_of_stamps(identity.weights);
  identity.digest =
      digest_of({kEmbeddingsSince, stamps, description.model_cfg.dump(), preprocess_json(description.preprocess).dump(),
                 precision_in_keys(runtime), c10::DeviceTypeName(runtime.device.type()),
                 pixel_mode == PixelMode::kRaw ? "raw" : "as seen"});
  return identity;
}

Faults for_each_image_batch(const std::vector<std::unique_ptr<Source>>& sources, LoaderOptions options,
                            const std::string& title, const std::function<void(const Batch&)>& take) {
  options.leaves_bad_out = true;
  Faults faults;
  for (const std::unique_ptr<Source>& source : sources) {
    Loader loader(*source, options);
    Progress progress(title, source->size().value_or(0), "images");
    int64_t done = 0;
    while (const std::optional<Batch> batch = loader.next()) {
      for (const std::string& fault : batch->faults) log::warning("Left out: ", faults.emplace_back(fault));
      if (batch->size() > 0) take(*batch);
      progress.set(done += batch->size());
    }
    if (done > 0) progress.finish();
  }
  return faults;
}

Image picture_in(const Batch& batch, int64_t i) {
  const Size size = batch.own_sizes.empty() ? batch.image_size : batch.own_sizes[i];
  Image picture(size.width, size.height, ColorModel::kRgb);
  std::ranges::copy(batch.pixels.bytes.subspan(i * batch.pixels.bytes.size() / batch.size(), picture.pixels.size()),
                    picture.pixels.begin());
  return picture;
}

Batch batch_of(std::span<const Image* const> pictures, const LoaderOptions& feeding) {
  const Size size = feeding.preprocess.size;
  const size_t each = size_t{3} * size.width * size.height;
  Batch batch{.image_size = size, .pixels = feeding.allocate(each * pictures.size())};
  for (const Image* picture : pictures) {
    const std::span<uint8_t> place = batch.pixels.bytes.subspan(batch.size() * each, each);
    std::fill(std::ranges::copy(picture->pixels, place.begin()).out, place.end(), 0);
    if (feeding.preprocess.flexible_patch > 0) batch.own_sizes.push_back(picture->size());
    batch.names.emplace_back();
  }
  return batch;
}

int64_t count_images(const std::vector<std::unique_ptr<Source>>& sources) {
  int64_t total = 0;
  for (const std::unique_ptr<Source>& source : sources) {
    if (!source->size()) return 0;
    total += source->size().value_or(0);
  }
  return total;
}

}  // namespace diptych
