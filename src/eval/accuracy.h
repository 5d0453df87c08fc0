#pragma once

#include "data/labelled.h"
#include "models/classifier.h"

namespace diptych {

// Labelled images to score a classifier on. They are opened at once, so that a wrong path shows before any work is
// done.
class Validator {
 public:
  Validator(const PairsSpec& spec, const ClassifierConfig& model, LoaderOptions loader, Group group);

  // top1, top5, loss and num_samples. The work is spread over the ranks, and each gets the whole result.
  const Source& images() const { return *images_; }
  Json operator()(const Classifier& model) const;

 private:
  std::unique_ptr<Source> images_;
  int64_t expected_;
  LoaderOptions loader_;
  Group group_;
};

// That result as a line for the log.
std::string accuracy_line(const Json& metrics);

// On the CPU. Fails unless they are finite.
at::Tensor checked_logits(const Classifier& model, const Batch& batch);

}  // namespace diptych
