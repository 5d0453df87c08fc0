#include "api/embedder.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

#include "data/indexed_source.h"
#include "eval/zero_shot.h"
#include "io/digest.h"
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

Embedder::Embedder(const InferenceOptions& options, const Runtime& runtime, Kinds kinds) : runtime_(runtime) {
  const OwnModes modes(runtime);
  if (kinds == Kinds::kClipOrClassifier && names_classifier(options.model)) {
    ResolvedClassifier resolved = resolve_classifier(options.model, options.changes);
    std::string stamps;
    for (const fs::path& file : resolved.weight_files) stamps += stamp_of(file);
    identity_ = {.name = resolved.name,
                 .digest = digest_of({stamps, as_line(classifier_json(resolved.config)), precision_in_keys(runtime),
                                      options.loader.pixel_mode == PixelMode::kRaw ? "raw" : "as seen"}),
                 .width = resolved.config.classes.count};
    classifier_ = load_classifier(std::move(resolved), runtime);
    feeding_ = classifier_->feeding(options.loader);
    return;
  }
  if (options.changes.crop_fraction) fail_usage("--crop-pct is for classifiers");
  ResolvedModel resolved = resolve_model(options.model);
  identity_ = identify(resolved, runtime, options.loader.pixel_mode);
  clip_ = load_clip(std::move(resolved), runtime);
  feeding_ = clip_->feeding(options.loader);
}

const Clip& Embedder::clip() const {
  if (!clip_) fail_usage("the model is a classifier, which gives classes and no embeddings");
  return *clip_;
}

at::Tensor Embedder::run(const Batch& images) const {
  const OwnModes modes(runtime_);
  return (clip_ ? clip_->encode_images(images) : classifier_->logits(images)).cpu();
}

at::Tensor Embedder::run(const PackedTokens& texts) const {
  const OwnModes modes(runtime_);
  return clip().encode_texts(texts).cpu();
}

void Embedder::encode_texts(std::span<const std::string> texts, const Take& take) const {
  while (!texts.empty()) {
    const std::span batch = texts.first(std::min<size_t>(texts.size(), feeding_.batch_size));
    take(finite_on_host(run(clip().tokenizer().encode(batch))));
    texts = texts.subspan(batch.size());
  }
}

void Embedder::encode_images(std::vector<Sample> images, const Take& take) const {
  const std::unique_ptr<Source> source = indexed_source(std::move(images));
  Loader loader(*source, feeding_);
  while (const std::optional<Batch> batch = loader.next()) take(finite_on_host(run(*batch)));
}

}  // namespace diptych
