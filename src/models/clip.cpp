#include "models/clip.h"

#include <algorithm>

#include "base/log.h"
#include "device/transfer.h"
#include "models/fit.h"
#include "models/weights.h"
#include "ops/self_check.h"

namespace diptych {
namespace {

Encoded with_unit_rows(const Encoded& encoded) {
  const at::Tensor& x = encoded.embeddings;
  return {x.div(x.norm(2, 1, /*keepdim=*/true).clamp_min(1e-12)), encoded.tokens};
}

}  // namespace

Clip::Clip(ModelDescription description, const Runtime& runtime)
    : description_(std::move(description)),
      tokenizer_(make_tokenizer(description_)),
      parameters_(runtime),
      text_(Scope(parameters_, config().text_prefix()), config().text, config().embed_dim),
      logit_scale_(parameters_.declare("logit_scale", {}, Init::constant(config().init_logit_scale))) {
  const Scope root(parameters_);
  if (const auto bias = config().init_logit_bias) logit_bias_ = root.declare("logit_bias", {}, Init::constant(*bias));
  const auto make_tower = [&](const auto& tower) {
    return make_image_tower(root / "visual", tower, description_.preprocess, config().embed_dim);
  };
  visual_ = std::visit(make_tower, config().image);
  if (const auto decoder = config().decoder)
    decoder_ = std::make_unique<TextDecoder>(root / "text_decoder", *decoder, config().text.vocab_size);
  parameters_.sort_by([this](const std::string& name) { return place_of(name); });

  const std::array<std::string, 2> tables{"visual.positional_embedding",
                                          config().text_prefix() + "positional_embedding"};
  for (const auto& parameter : parameters_.all()) {
    if (!decoder_ && std::ranges::count(tables, parameter->name()) > 0)
      parameter->exempt_from_timm_decay();  // CoCa names none.
  }
}

Clip::Part Clip::part_of(const std::string& parameter_name) {
  if (parameter_name.starts_with("logit_")) return Part::kLogits;
  if (parameter_name.starts_with("visual.")) return Part::kImageTower;
  return parameter_name.starts_with("text_decoder.") ? Part::kDecoder : Part::kTextTower;
}

// PyTorch lists a module's own tensors first, and then its parts in the order in which open_clip adds them.
int Clip::place_of(const std::string& parameter_name) const {
  const Part part = part_of(parameter_name);
  const auto depth = std::ranges::count(parameter_name, '.');
  if (depth == 0) return 0;
  if (part == Part::kImageTower) return decoder_ ? 5 : 1;
  if (part == Part::kDecoder) return 6;
  if (!config().custom_text) return 4;
  return depth == 1 ? 2 : parameter_name.starts_with("text.token_embedding") ? 3 : 4;
}

Encoded Clip::run_images(const Batch& batch, const ImagePass& pass) const {
  return with_unit_rows((*visual_)(images_on(batch, parameters_.runtime().device), pass));
}

Encoded Clip::run_texts(const PackedTokens& tokens) const {
  return with_unit_rows(text_(config().text.pool == TextPool::kLast ? tokenizer_.padded(tokens) : tokens));
}

Clip::Decoded Clip::decode(const Encoded& images, const Encoded& texts, const PackedTokens& tokens) const {
  PackedTokens next;
  for (int64_t i = 0; i < tokens.size(); ++i) next.push_back(tokens[i].subspan(1));
  const Sequences sequences{
      .offsets = next.offsets, .causal = true, .context = images.tokens.contiguous(), .context_offsets = next.offsets};
  const at::Tensor hidden = (*decoder_)(texts.tokens, sequences);
  // Id 0 is a real "!", but open_clip takes it for padding.
  std::vector<int64_t> counted;
  for (int64_t row = 0; row < std::ssize(next.ids); ++row) {
    if (next.ids[row] != 0) counted.push_back(row);
  }
  std::erase(next.ids, 0);
  return {hidden.index_select(0, to_device(counted, hidden.device())), next.ids};
}

void Clip::set_recompute(bool recompute) {
  visual_->set_recompute(recompute);
  text_.transformer().set_recompute(recompute);
  if (decoder_) decoder_->transformer().set_recompute(recompute);
}

LoaderOptions Clip::feeding(LoaderOptions options) const {
  options.preprocess = description_.preprocess;
  options.tokenizer = tokenizer();
  options.allocate = [device = parameters_.runtime().device](size_t size) { return allocate_pixels(size, device); };
  return options;
}

std::unique_ptr<Clip> load_clip(ResolvedModel model, const Runtime& runtime, std::optional<int64_t> seed) {
  const std::string name = model.description.name;
  ops::check_accelerator(runtime);
  if (model.weight_files.empty()) {
    if (!seed) fail_usage("there are no weights for ", name, ". Name a tag or a file with --pretrained.");
    auto clip = std::make_unique<Clip>(model.description, runtime);
    clip->parameters().initialize(*seed);
    return clip;
  }
  const std::string weights = model.weight_files[0].string();
  StateDict state = read_clip_weights(model.weight_files);
  const std::string misfit = concat(weights, " does not fit the model ", name);
  in_context(misfit, [&] { fit_together(model, state); });
  auto clip = std::make_unique<Clip>(model.description, runtime);
  in_context(misfit, [&] {
    clip->parameters().load(state);
    if (model.trained_as) check_same_towers(*model.trained_as, clip->config());
  });
  log::info("Loaded ", name, " from ", weights);
  return clip;
}

}  // namespace diptych
