#pragma once

#include "data/labelled.h"
#include "models/classifier/classifier.h"
#include "report/findings.h"

namespace diptych {

// Labelled images to score a classifier on. They are opened at once, so that a wrong path shows before any work is
// done.
class Validator {
 public:
  Validator(const PairsSpec& spec, const ClassifierConfig& model, LoaderOptions loader, const Group& group);
  Validator(std::unique_ptr<Source> images, std::optional<int64_t> count, LoaderOptions loader, Group group);

  // On rank 0: changes with the data.
  int64_t digest_of_data() const { return images_->fingerprint().digest ^ first_image_; }

  // top1, top5, loss and num_samples. The work is spread over the ranks, and each gets the whole result.
  Json operator()(const Classifier& model, report::Findings* findings = nullptr) const;

 private:
  std::unique_ptr<Source> images_;
  int64_t expected_;
  LoaderOptions loader_;
  Group group_;
  int64_t first_image_ = 0;
};

// That result as a line for the log.
std::string accuracy_line(const Json& metrics);

// On the CPU. Fails unless they are finite.
at::Tensor checked_logits(const Classifier& model, const Batch& batch);

}  // namespace diptych
