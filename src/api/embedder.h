#pragma once

#include "api/inference.h"
#include "models/classifier/classifier.h"
#include "models/clip/clip.h"

namespace diptych {

// Fails unless they are finite.
at::Tensor finite_on_host(const at::Tensor& embeddings);

// Of a contiguous matrix on the CPU.
inline std::span<const float> row_of(const at::Tensor& rows, int64_t i) {
  return {rows.const_data_ptr<float>() + i * rows.size(1), static_cast<size_t>(rows.size(1))};
}

// A model for inference, which any thread may call. The commands, the server and the C++ and Python APIs are its
// fronts.
class Embedder {
 public:
  enum class Kinds : uint8_t { kClip, kClipOrClassifier };

  // Is given each batch's rows on the CPU.
  using Take = std::function<void(const at::Tensor&)>;

  Embedder(const InferenceOptions& options, const Runtime& runtime, Kinds kinds = Kinds::kClip);

  const Runtime& runtime() const { return runtime_; }
  const ModelIdentity& identity() const { return identity_; }
  const LoaderOptions& feeding() const { return feeding_; }
  const Classes* classes() const { return classifier_ ? &classifier_->config().classes : nullptr; }
  const Clip& clip() const;  // Fails for a classifier.

  // Embeddings of unit length, or a classifier's logits. They are on the CPU, and may not be finite.
  at::Tensor run(const Batch& images) const;
  at::Tensor run(const PackedTokens& texts) const;

  // The same in batches, which are checked.
  void encode_texts(std::span<const std::string> texts, const Take& take) const;
  void encode_images(std::vector<Sample> images, const Take& take) const;

 private:
  Runtime runtime_;
  ModelIdentity identity_;
  std::unique_ptr<const Clip> clip_;
  std::unique_ptr<const Classifier> classifier_;
  LoaderOptions feeding_;
};

}  // namespace diptych
