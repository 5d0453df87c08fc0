#include "models/text/hub_tower.h"

#include <ATen/ops/arange.h>

#include "device/transfer.h"
#include "models/bert/bert.h"
#include "models/nllb/nllb.h"
#include "ops/autograd.h"
#include "ops/reductions.h"

namespace diptych {
namespace {

std::unique_ptr<TextModel> make_text_model(const Scope& scope, const TextConfig& config, const HubTextConfig& hub) {
  if (hub.model == HubModel::kM2m100) return std::make_unique<M2m100Encoder>(scope, config, hub);
  return std::make_unique<Bert>(scope, config, hub);
}

at::Tensor mean_of_each(const at::Tensor& x, std::span<const int64_t> offsets) {
  const int64_t count = std::ssize(offsets) - 1;
  std::vector<int64_t> captions;
  std::vector<float> lengths;
  for (int64_t i = 0; i < count; ++i) {
    captions.resize(offsets[i + 1], i);
    lengths.push_back(static_cast<float>(offsets[i + 1] - offsets[i]));
  }
  const at::Tensor places = to_device(captions, x.device());
  const at::Tensor sums =
      ops::with_backward(ops::add_rows(x.new_zeros({count, x.size(1)}), places, x.detach()), x,
                         [places](const at::Tensor& grad) { return ops::Tensors{grad.index_select(0, places)}; });
  return sums.div(to_device(lengths, x.device()).unsqueeze(1));
}

}  // namespace

SplitAttention::SplitAttention(const Scope& scope, const Options& options) : Layer(scope), query_(options.query) {
  for (const char* name : options.names)
    layers_.emplace_back(child(name), std::vector{options.width, options.width}, options.init);
  std::vector roles{LoraTarget::kKey, LoraTarget::kValue, LoraTarget::kOutput};
  roles.insert(roles.begin() + static_cast<ptrdiff_t>(query_), LoraTarget::kQuery);
  for (size_t i = 0; i < roles.size(); ++i) layers_[i].set_roles({roles[i]});
}

at::Tensor SplitAttention::forward(const Activation& x, const BlockPass& pass) const {
  const Activation rows = layers_[0].as_factor(x);
  ops::Tensors qkv{layers_[query_](pass.query_rows.defined() ? pick_rows(rows.value, pass.query_rows) : rows)};
  for (size_t i = 0; i < 3; ++i) {
    if (i != query_) qkv.push_back(layers_[i](rows));
  }
  return layers_[3](attend(qkv, pass));
}

HubTextTower::HubTextTower(const Scope& scope, const TextConfig& config, int64_t embed_dim)
    : TextTower(scope),
      config_(config.hub.value_or(HubTextConfig())),
      model_(make_text_model(child("transformer"), config, config_)) {
  const auto add = [&](const char* name, int64_t outputs, int64_t inputs) {
    projection_.emplace_back(child(name), std::vector{outputs, inputs}, Init::by_fan_in(inputs), std::nullopt,
                             Arithmetic::kFloat32);
  };
  const int64_t width = config.transformer.width;
  if (config.projection == TextProjection::kMatrix) add("proj", embed_dim, width);
  if (config.projection != TextProjection::kMlp) return;
  add("proj.0", config.hidden_width(embed_dim), width);
  add("proj.2", embed_dim, config.hidden_width(embed_dim));
}

// open_clip goes by their name, which only BERT's heirs have.
std::vector<LayerNorm*> HubTextTower::norms_left_by_locks() {
  return config_.model == HubModel::kM2m100 ? std::vector<LayerNorm*>() : modules<LayerNorm>();
}

// A caption that spells the padding token out loses that too. BERT's positions count it, and the others' do not.
TextRows HubTextTower::without_padding(const PackedTokens& tokens) const {
  PackedTokens rows;
  std::vector<int32_t> positions;
  for (int64_t i = 0; i < tokens.size(); ++i) {
    std::vector<int32_t> ids;
    for (int32_t position = config_.first_position(); const int32_t id : tokens[i]) {
      if (id != config_.padding_id) {
        ids.push_back(id);
        positions.push_back(position);
      }
      if (id != config_.padding_id || config_.model == HubModel::kBert) ++position;
    }
    if (ids.empty()) fail("a caption has no token but the model's pad_token_id, so the tokenizer is not the model's");
    rows.push_back(ids);
  }
  const c10::Device device = runtime().device;
  return {to_device(rows.ids, device), to_device(positions, device), {.offsets = rows.offsets, .keep = kept()}};
}

Encoded HubTextTower::forward(const PackedTokens& tokens, const Dropout& dropout) const {
  const TextRows rows = without_padding(tokens);
  const std::vector<int64_t>& offsets = rows.sequences.offsets;
  const at::Tensor x = (*model_)(rows, dropout.by_row(offsets));
  if (config_.pool == HubPool::kMean) return {project(mean_of_each(x, offsets))};
  return {project(config_.pool == HubPool::kMax ? padded_sequences(x, offsets).amax(1) : x)};
}

at::Tensor HubTextTower::encode_padded(const at::Tensor& ids) const {
  const at::Tensor is_padding = ids.eq(config_.padding_id), counts = ids.ne(config_.padding_id).to(at::kLong);
  const at::Tensor positions =
      config_.model == HubModel::kBert ? at::arange(ids.size(0)) : counts.cumsum(0).add(config_.padding_id);
  const at::Tensor x =
      (*model_)({ids, positions, {.offsets = {0, ids.size(0)}, .keep = kept(), .hidden_keys = is_padding}}, {});
  const auto padded_with = [&](double value) { return x.masked_fill(is_padding.unsqueeze(1), value); };
  if (config_.pool == HubPool::kMean)
    return project(padded_with(0).sum(0, true).div(counts.to(at::kFloat).sum(0, true)));
  return project(config_.pool == HubPool::kMax ? padded_with(-INFINITY).amax(0, true) : x);
}

at::Tensor HubTextTower::project(Activation pooled) const {
  if (projection_.size() == 2) pooled = gelu(projection_[0](pooled), Gelu::kExact);
  return projection_.empty() ? pooled.value : projection_.back()(pooled);
}

}  // namespace diptych
