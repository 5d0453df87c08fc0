#pragma once

#include <map>
#include <mutex>

#include "api/embedder.h"
#include "eval/class_sets.h"

// Choosing among classes: a classifier's own, or a user's labels for a CLIP model.
namespace diptych {

struct Guess {
  int64_t index;
  std::string label;
  float probability;
  float logit;
};

Json guesses_json(const std::vector<Guess>& guesses);

// Turns what `Embedder::run` gives for an image into its likeliest classes.
struct Labeller {
  // For a CLIP model. `embeddings` has a unit-length row for each class.
  static Labeller zero_shot(const Clip& model, Classes classes, const at::Tensor& embeddings);

  std::vector<Guess> likeliest(std::span<const float> row, int64_t top) const;

  Classes classes;
  std::vector<float> weights;  // [classes, embed_dim]. Empty if rows are logits already.
  double bias = 0;
};

// What is wrong with labels for a CLIP model, as "has 'cat' twice". Empty if nothing is.
std::string fault_of_labels(const Strings& labels);

// Makes labellers for callers that come again with the same labels, whose embeddings it keeps. Threads may share it.
class Labellers {
 public:
  using EmbedTexts = std::function<at::Tensor(std::span<const std::string>)>;

  // No `templates` means ImageNet's. Fails with a UsageError unless the labels suit the model.
  Labeller make(const Embedder& model, const Strings& labels, Strings templates, const EmbedTexts& embed);

 private:
  std::mutex mutex_;
  std::map<std::string, at::Tensor> known_;  // By a digest of a class's prompts.
};

struct LabelOptions {
  Strings labels;         // For a CLIP model. A classifier has its own.
  std::string templates;  // A file, as for `eval`.
  int64_t top = 1;
  bool wants_pictures = false;
};

using TakeGuesses =
    std::function<void(const std::string& name, const std::optional<Image>& picture, const std::vector<Guess>&)>;

// In the order of the input.
[[nodiscard]] Faults label_images(const InferenceOptions& options, const Strings& addresses, const TableOptions& table,
                                  const LabelOptions& labelling, const TakeGuesses& take);

}  // namespace diptych
