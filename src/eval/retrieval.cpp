#include "eval/retrieval.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <numeric>
#include <unordered_map>

#include "base/log.h"
#include "base/progress.h"
#include "device/transfer.h"
#include "eval/ranks.h"
#include "losses/contrastive.h"

namespace diptych {
namespace {

constexpr int64_t kBatchesBetweenLines = 100;

// The embeddings of a data set, with each image once.
class Pairs {
 public:
  void add(const Batch& batch, const at::Tensor& images, const at::Tensor& texts) {
    std::vector<int64_t> new_rows;
    for (int64_t row = 0; row < batch.size(); ++row) {
      const auto [entry, is_new] = image_numbers_.try_emplace(batch.image_ids[row], std::ssize(image_numbers_));
      if (is_new) new_rows.push_back(row);
      image_of_text_.push_back(entry->second);
    }
    images_.push_back(images.index_select(0, to_device(new_rows, images.device())));
    texts_.push_back(texts);
  }

  int64_t size() const { return std::ssize(image_of_text_); }

  Json metrics() && {
    const at::Tensor images = at::cat(std::exchange(images_, {}));
    const at::Tensor texts = at::cat(std::exchange(texts_, {}));
    std::vector<int64_t> numbers(images.size(0));
    std::iota(numbers.begin(), numbers.end(), 0);
    if (images.size(0) < size()) log::info("Validation has ", size(), " captions for ", images.size(0), " images");
    Json metrics = summary("image_to_text", ranks_of_matches(images, numbers, texts, image_of_text_));
    metrics.update(summary("text_to_image", ranks_of_matches(texts, image_of_text_, images, numbers)));
    return metrics;
  }

 private:
  static Json summary(const std::string& direction, std::vector<int64_t> ranks) {
    std::ranges::sort(ranks);
    const size_t count = ranks.size();
    const int64_t median = (ranks[(count - 1) / 2] + ranks[count / 2]) / 2;
    Json metrics;
    metrics[direction + "_mean_rank"] =
        std::accumulate(ranks.begin(), ranks.end(), 0.0) / static_cast<double>(count) + 1;
    metrics[direction + "_median_rank"] = static_cast<double>(median + 1);
    for (const int64_t k : {1, 5, 10}) metrics[concat(direction, "_R@", k)] = recall_at(ranks, k);
    return metrics;
  }

  std::unordered_map<uint64_t, int64_t> image_numbers_;
  std::vector<int64_t> image_of_text_;
  std::vector<at::Tensor> images_;
  std::vector<at::Tensor> texts_;
};

}  // namespace

Json evaluate_retrieval(const Clip& model, const Source& pairs, const LoaderOptions& loader, int64_t epoch,
                        int64_t expected) {
  const at::NoGradGuard no_grad;
  Loader batches(pairs, model.feeding(loader));
  Progress progress("Validating", expected, "samples");
  Pairs seen;
  double total_loss = 0;
  const auto mean_loss = [&] { return total_loss / static_cast<double>(seen.size()); };
  for (int64_t index = 0; const std::optional<Batch> batch = batches.next(); ++index) {
    const at::Tensor images = model.encode_images(*batch);
    const at::Tensor texts = model.encode_texts(batch->tokens);
    seen.add(*batch, images, texts);
    const ContrastiveLoss loss(images, texts, model.logit_scale().value());
    total_loss += loss.value().item<double>() * static_cast<double>(batch->size());
    progress.set(seen.size());
    if (index % kBatchesBetweenLines == 0) {
      log::info(
          string_printf("Eval Epoch: %ld [%ld / %ld]\tClip Loss: %.6f\t", epoch, seen.size(), expected, mean_loss()));
    }
  }
  progress.finish();
  const Json totals{{"clip_val_loss", mean_loss()}, {"epoch", epoch}, {"num_samples", seen.size()}};
  Json metrics = std::move(seen).metrics();
  metrics.update(totals);
  return metrics;
}

}  // namespace diptych
