#include "eval/accuracy.h"

#include <ATen/core/grad_mode.h>

#include <nlohmann/json.hpp>

#include "device/transfer.h"
#include "eval/ranks.h"
#include "eval/shared_batches.h"

namespace diptych {

Validator::Validator(const PairsSpec& spec, const ClassifierConfig& model, LoaderOptions loader, const Group& group)
    : Validator(LabelledData(on_rank(spec, group.rank())).open(model.classes, model.preprocess.size), spec.num_samples,
                std::move(loader), group) {}

Validator::Validator(std::unique_ptr<Source> images, std::optional<int64_t> count, LoaderOptions loader, Group group)
    : images_(std::move(images)),
      expected_(count ? *count : images_->size().value_or(0)),
      loader_(std::move(loader)),
      group_(std::move(group)) {
  if (group_.is_rank0()) first_image_ = check_readable(*images_, loader_);
}

Json Validator::operator()(const Classifier& model, report::Findings* findings) const {
  const auto score = [&](const Batch& batch) {
    check_labels(batch.labels, batch.names, model.config().classes.count);
    const at::Tensor logits = checked_logits(model, batch);
    const at::Tensor losses = logits.log_softmax(1).gather(1, to_device(batch.labels, at::kCPU).unsqueeze(1)).neg();
    return std::vector{to_device(ranks_of_labels(logits, batch.labels), at::kCPU), losses.flatten(),
                       as_predictions(logits, batch.labels)};
  };
  std::vector<int64_t> ranks;
  double loss = 0;
  report::Predictions predictions{.classes = model.config().classes, .pictures = images_.get()};
  const auto take = [&](const Results& round) {
    std::ranges::copy(to_vector<int64_t>(round[0]), std::back_inserter(ranks));
    for (const float value : to_vector<float>(round[1])) loss += value;
    add_predictions(round[2], predictions);
  };
  const at::Tensor none = to_device(ranks, at::kCPU);
  for_each_batch(group_, *images_, model.feeding(loader_), {"Validating", expected_, "images"},
                 {none, none.to(at::kFloat), none.to(at::kFloat)}, score, take);
  if (findings != nullptr) findings->sets.push_back(std::move(predictions));
  return {{"top1", recall_at(ranks, 1)},
          {"top5", recall_at(ranks, 5)},
          {"loss", loss / static_cast<double>(ranks.size())},
          {"num_samples", ranks.size()}};
}

std::string accuracy_line(const Json& metrics) {
  return string_printf("Valid Accuracy: %.5f Top-5: %.5f Valid Loss: %.3f Number of samples: %ld",
                       metrics.at("top1").get<double>(), metrics.at("top5").get<double>(),
                       metrics.at("loss").get<double>(), metrics.at("num_samples").get<int64_t>());
}

at::Tensor checked_logits(const Classifier& model, const Batch& batch) {
  const at::NoGradGuard no_grad;
  at::Tensor logits = model.logits(batch).cpu();
  if (!logits.isfinite().all().item<bool>()) fail("the model's outputs are not finite, from ", batch.names[0], " on");
  return logits;
}

}  // namespace diptych
