#include "models/clip/clip.h"

#include "device/transfer.h"
#include "models/text/encoder.h"
#include "models/text/hub_tower.h"

namespace diptych {
namespace {

Encoded with_unit_rows(const Encoded& encoded) {
  const at::Tensor& x = encoded.embeddings;
  return {x.div(x.norm(2, 1, /*keepdim=*/true).clamp_min(1e-12)), encoded.tokens};
}

void freeze_but_last(LayerGroups groups, int64_t kept) {
  std::erase_if(groups, [](const auto& group) { return group.empty(); });
  for (int64_t i = 0; i < std::ssize(groups) - kept; ++i) {
    for (Parameter* parameter : groups[i]) parameter->requires_grad = false;
  }
}

}  // namespace

// The parts are made in the order in which open_clip adds them.
Clip::Clip(ModelDescription description, const Runtime& runtime)
    : Module(runtime), description_(std::move(description)), tokenizer_(make_tokenizer(description_)) {
  const ClipConfig& config = description_.config;
  const auto make_text = [&]() -> std::unique_ptr<TextTower> {
    if (config.text.hub) return std::make_unique<HubTextTower>(child("text"), config.text, config.embed_dim);
    return std::make_unique<TextEncoder>(child(config.custom_text ? "text" : ""), config.text, config.embed_dim);
  };
  if (config.decoder) text_ = make_text();
  image_ = config.image->build(child("visual"), description_.preprocess);
  if (!text_) text_ = make_text();
  logit_scale_ = &declare("logit_scale", {}, Init::constant(config.init_logit_scale));
  if (config.init_logit_bias) logit_bias_ = &declare("logit_bias", {}, Init::constant(*config.init_logit_bias));
  if (!config.decoder) return;
  decoder_ = std::make_unique<TextDecoder>(child("text_decoder"), *config.decoder, config.decoder_outputs);
  decay_all_matrices(*this);
}

Encoded Clip::run_images(const Batch& batch, ImagePass pass) const {
  pass.sizes = batch.own_sizes;
  return with_unit_rows((*image_)(images_on(batch, runtime().device), pass));
}

Encoded Clip::run_texts(const PackedTokens& tokens, const Dropout& dropout) const {
  return with_unit_rows((*text_)(config().text.needs_padding() ? tokenizer_.padded(tokens) : tokens, dropout));
}

at::Tensor Clip::encode_pixels(const at::Tensor& pixels) const {
  return with_unit_rows((*image_)(pixels, {})).embeddings;
}

at::Tensor Clip::encode_padded(const at::Tensor& ids) const {
  return with_unit_rows({text_->encode_padded(ids)}).embeddings;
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

ModelCost Clip::cost() const {
  const auto count = [](const Module& module) {
    int64_t total = 0;
    for (const Parameter* parameter : module.parameters()) total += parameter->size();
    return total;
  };
  const ClipConfig& config = description_.config;
  const Outline image = config.image_outline();
  int64_t text = config.text.multiply_adds(config.embed_dim);
  if (config.decoder) text += TextDecoder::multiply_adds(*config.decoder, config.text, image.tokens);
  return {.image_parameters = count(*image_),
          .text_parameters = count(*this) - count(*image_),
          .image_operations = 2 * static_cast<double>(image.multiply_adds),
          .text_operations = 2 * static_cast<double>(text)};
}

void Clip::freeze(const Locks& locks) {
  const LayerGroups image_groups = image_->layer_groups();
  if (locks.image > 0 && image_groups.size() == 1)
    fail_usage("--lock-image-unlocked-groups is not for a ResNet, which is locked whole, as in open_clip");
  if (locks.image) freeze_but_last(image_groups, *locks.image);
  if (locks.text) freeze_but_last(text_->layer_groups(), *locks.text);
  if (locks.freezes_text_norms) return;
  for (const LayerNorm* norm : text_->norms_left_by_locks()) {
    for (Parameter* parameter : norm->parameters()) parameter->requires_grad = true;
  }
}

std::vector<Module*> Clip::parts_of(Tower tower) const {
  if (tower == Tower::kImage) return {image_.get()};
  if (decoder() == nullptr) return {text_.get()};
  return {text_.get(), decoder_.get()};
}

LoaderOptions Clip::feeding(LoaderOptions options) const {
  options.preprocess = config().image_outline().feeding(description_.preprocess);
  options.tokenizer = tokenizer();
  if (!options.workers) options.workers = default_workers(!runtime().device.is_cpu());
  options.allocate = [device = runtime().device](size_t size) { return allocate_pixels(size, device); };
  return options;
}

StateDict with_text_prefix(const StateDict& weights, const ClipConfig& config) {
  if (!config.custom_text) return weights;
  StateDict named;
  for (const auto& [name, tensor] : weights) {
    const bool is_other =
        name.starts_with(kImagePrefix) || name.starts_with("logit_") || name.starts_with("text_decoder.");
    named[is_other ? name : "text." + name] = tensor;
  }
  return named;
}

}  // namespace diptych
