#include "api/labeller.h"

#include "device/transfer.h"
#include "eval/accuracy.h"

namespace diptych {
namespace {

std::vector<Guess> likeliest(const at::Tensor& logits, const Classes& classes, int64_t top) {
  const std::vector<float> values = to_vector<float>(logits);
  const std::vector<float> probabilities = to_vector<float>(logits.softmax(0));
  std::vector<Guess> guesses;
  for (const int64_t i : to_vector<int64_t>(logits.argsort(/*stable=*/true, 0, /*descending=*/true).slice(0, 0, top))) {
    guesses.push_back({i, classes.title(i), probabilities[i], values[i]});
  }
  return guesses;
}

}  // namespace

void label_images(const InferenceOptions& options, const std::vector<std::string>& addresses, const TableOptions& table,
                  int64_t top, const std::function<void(const std::string&, const std::vector<Guess>&)>& take) {
  const std::vector<std::unique_ptr<Source>> sources = open_images(addresses, table);
  const Runtime runtime = start_runtime(options.runtime);
  const std::unique_ptr<Classifier> model =
      load_classifier(resolve_classifier(options.model, options.changes), runtime);
  for_each_image_batch(sources, model->feeding(options.loader), "Classifying", [&](const Batch& batch) {
    const at::Tensor logits = checked_logits(*model, batch);
    for (int64_t i = 0; i < batch.size(); ++i) take(batch.names[i], likeliest(logits[i], model->config().classes, top));
  });
}

}  // namespace diptych
