#include "api/embedder.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

#include "data/indexed_source.h"
#include "pretrained/load.h"

namespace diptych {
namespace {

// Sets aside what the calling program has chosen for its own tensors.
class OwnModes {
 public:
  explicit OwnModes(const Runtime& runtime) : current_(runtime.device) {}

 private:
  c10::InferenceMode no_inference_{false};
  at::NoGradGuard no_grad_;
  at::NoTF32Guard no_tf32_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  c10::DeviceGuard current_;
};

}  // namespace

at::Tensor finite_on_host(const at::Tensor& embeddings) {
  at::Tensor rows = embeddings.cpu();
  if (!std::isfinite(rows.sum().item<double>())) fail("the model's embeddings are not finite");
  return rows;
}

Embedder::Embedder(const ModelRequest& model, const RuntimeOptions& runtime) {
  const Runtime chosen = choose_runtime(runtime);
  const OwnModes modes(chosen);
  clip_ = load_clip(resolve_model(model), chosen);
}

void Embedder::encode_texts(std::span<const std::string> texts, const Take& take) const {
  const OwnModes modes(clip_->runtime());
  while (!texts.empty()) {
    const std::span batch = texts.first(std::min<size_t>(texts.size(), LoaderOptions().batch_size));
    take(finite_on_host(clip_->encode_texts(clip_->tokenizer().encode(batch))));
    texts = texts.subspan(batch.size());
  }
}

void Embedder::encode_images(std::vector<Sample> images, const Take& take) const {
  const OwnModes modes(clip_->runtime());
  const std::unique_ptr<Source> source = indexed_source(std::move(images));
  Loader loader(*source, clip_->feeding({}));
  while (const std::optional<Batch> batch = loader.next()) take(finite_on_host(clip_->encode_images(*batch)));
}

}  // namespace diptych
