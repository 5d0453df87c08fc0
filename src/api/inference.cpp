#include "api/inference.h"

#include "base/log.h"
#include "base/progress.h"
#include "dist/agreement.h"
#include "dist/launch.h"
#include "eval/zero_shot.h"
#include "io/digest.h"
#include "pretrained/resolve.h"

namespace diptych {
namespace {

// One rank of some other job may be running this by itself.
constexpr double kRendezvousSeconds = 60;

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

int64_t digest_of_model(const ResolvedModel& model, const Runtime& runtime, PixelMode pixel_mode) {
  std::string stamps;
  for (const fs::path& file : model.weight_files) stamps += stamp_of(file);
  return digest_of({DIPTYCH_VERSION, stamps, model.description.model_cfg.dump(),
                    preprocess_json(model.description.preprocess).dump(), precision_in_keys(runtime),
                    c10::DeviceTypeName(runtime.device.type()), pixel_mode == PixelMode::kRaw ? "raw" : "as seen"});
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

}  // namespace diptych
