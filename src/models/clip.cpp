#include "models/clip.h"

#include "base/log.h"
#include "device/transfer.h"
#include "models/weights.h"
#include "ops/self_check.h"

namespace diptych {
namespace {

at::Tensor unit_rows(const at::Tensor& x) { return x.div(x.norm(2, 1, /*keepdim=*/true).clamp_min(1e-12)); }

}  // namespace

Clip::Clip(ModelDescription description, const Runtime& runtime)
    : description_(std::move(description)),
      parameters_(runtime),
      text_(Scope(parameters_), description_.config.text, description_.config.embed_dim),
      logit_scale_(parameters_.declare("logit_scale", {}, Init::constant(description_.config.init_logit_scale))),
      visual_(Scope(parameters_) / "visual", description_.config.vision, description_.preprocess,
              description_.config.embed_dim) {
  // PyTorch lists a module's own tensors first, and open_clip adds the image tower before the text tower's parts.
  parameters_.sort_by([](const std::string& name) {
    return name.find('.') == std::string::npos ? 0 : name.starts_with("visual.") ? 1 : 2;
  });
}

at::Tensor Clip::encode_images(const Batch& batch) const {
  return unit_rows(visual_(images_on(batch, parameters_.runtime().device)));
}

at::Tensor Clip::encode_texts(const PackedTokens& tokens) const { return unit_rows(text_(tokens)); }

void Clip::set_recompute(bool recompute) {
  visual_.transformer().set_recompute(recompute);
  text_.transformer().set_recompute(recompute);
}

LoaderOptions Clip::feeding(LoaderOptions options) const {
  options.preprocess = description_.preprocess;
  options.tokenizer = tokenizer();
  options.allocate = [device = parameters_.runtime().device](size_t size) { return allocate_pixels(size, device); };
  return options;
}

std::unique_ptr<Clip> load_clip(const ResolvedModel& model, const Runtime& runtime, std::optional<int64_t> seed) {
  const std::string& name = model.description.name;
  ops::check_accelerator(runtime);
  auto clip = std::make_unique<Clip>(model.description, runtime);
  if (model.weight_files.empty()) {
    if (!seed) fail_usage("there are no weights for ", name, ". Name a tag or a file with --pretrained.");
    clip->parameters().initialize(*seed);
    return clip;
  }
  const std::string weights = model.weight_files[0].string();
  const StateDict state = read_clip_weights(model.weight_files);
  in_context(concat(weights, " does not fit the model ", name), [&] {
    clip->parameters().load(state);
    // The number of heads, for one, does not show in any shape.
    const ClipConfig& config = model.description.config;
    if (model.trained_as && (model.trained_as->vision != config.vision || model.trained_as->text != config.text)) {
      fail("it was trained with another config. Leave --model out to use its own.");
    }
  });
  log::info("Loaded ", name, " from ", weights);
  return clip;
}

}  // namespace diptych
