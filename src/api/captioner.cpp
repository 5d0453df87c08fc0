#include "api/jobs.h"
#include "pretrained/load.h"

namespace diptych {

Faults caption_images(const InferenceOptions& options, const std::vector<std::string>& addresses,
                      const TableOptions& table, const SearchOptions& search,
                      const std::function<void(const std::string&, const std::string&)>& take) {
  const std::vector<std::unique_ptr<Source>> sources = open_images(addresses, table);
  if (const ModelDescription named = describe_model(options.model); !named.config.can_caption())
    fail_usage(named.name, " has no decoder to write captions with. Choose a CoCa, as in --model coca_ViT-B-32.");
  const Runtime runtime = start_runtime(options.runtime);
  const std::unique_ptr<Clip> model = load_clip(resolve_model(options.model), runtime);
  return for_each_image_batch(sources, model->feeding(options.loader), "Captioning", [&](const Batch& batch) {
    const std::vector<std::string> captions = write_captions(*model, batch, search);
    for (int64_t i = 0; i < batch.size(); ++i) take(batch.names[i], captions[i]);
  });
}

}  // namespace diptych
