#include "models/text/encoder.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "device/transfer.h"
#include "nn/lora/dropout.h"
#include "text/prefix_tree.h"

namespace diptych {
namespace {

Init by_width(const TransformerConfig& config) { return Init::normal(1 / std::sqrt(config.width)); }

BlockInit block_init(const TransformerConfig& config) {
  const double deviation = 1 / std::sqrt(config.width);
  const Init into_residual = Init::normal(deviation / std::sqrt(2 * config.layers));
  return {.qkv = by_width(config),
          .out = into_residual,
          .first = Init::normal(1 / std::sqrt(2 * config.width)),
          .second = into_residual};
}

// A caption that spells its end token out ends there. Without any, open_clip takes the first token.
int64_t pooled_place(std::span<const int32_t> caption, const TextConfig& config) {
  if (config.pool == TextPool::kLast) return std::ssize(caption) - 1;
  if (config.pool == TextPool::kHighestId) return std::ranges::max_element(caption) - caption.begin();
  return (std::ranges::find(caption, config.end_id) - caption.begin()) % std::ssize(caption);
}

PackedTokens up_to_end_tokens(const PackedTokens& tokens, const TextConfig& config) {
  PackedTokens used;
  for (int64_t i = 0; i < tokens.size(); ++i) used.push_back(tokens[i].first(pooled_place(tokens[i], config) + 1));
  return used;
}

std::vector<int32_t> positions_of(const PackedTokens& tokens) {
  std::vector<int32_t> positions;
  for (int64_t i = 0; i < tokens.size(); ++i) {
    for (int32_t position = 0; position < std::ssize(tokens[i]); ++position) positions.push_back(position);
  }
  return positions;
}

// The rows of captions that are padded with 0 and then get a class token, and what each row sees. open_clip's mask for
// the padding is off by one: it hides the token after each 0. Published weights were trained with that. So the first
// padding token counts, and the class token sees itself only after a full context.
struct ClassTokenLayout {
  std::vector<int32_t> ids, positions;  // Of the rows that are not class tokens.
  std::vector<int64_t> order;           // Each row as one of those, or as one past them for a class token.
  Sequences sequences{.offsets = {0}, .causal = true, .key_offsets = {0}};  // A hidden row starts a new one.
  std::vector<int64_t> class_rows, caption_rows;

  ClassTokenLayout(const PackedTokens& tokens, int32_t context_length) {
    for (int64_t i = 0; i < tokens.size(); ++i) add(tokens[i], context_length);
    for (const int64_t row : class_rows) order[row] = std::ssize(ids);
  }

  void add(std::span<const int32_t> caption, int32_t context_length) {
    const auto size = static_cast<int32_t>(caption.size());
    const int32_t length = std::min(size + 1, context_length);
    const auto id_at = [&](int32_t i) { return i < size ? caption[i] : 0; };
    std::vector<int32_t> seen;
    for (int32_t i = 0; i <= length; ++i) {
      const bool is_hidden = i > 0 && id_at(i - 1) == 0;
      if (is_hidden) end_sequence(seen);
      if (!is_hidden) seen.push_back(static_cast<int32_t>(order.size()));
      if (i < size - 1) caption_rows.push_back(std::ssize(order));
      if (i == length) class_rows.push_back(std::ssize(order));
      order.push_back(std::ssize(ids));
      if (i == length) break;
      ids.push_back(id_at(i));
      positions.push_back(i);
    }
    end_sequence(seen);
  }

  void end_sequence(const std::vector<int32_t>& keys) {
    sequences.offsets.push_back(std::ssize(order));
    sequences.key_rows.insert(sequences.key_rows.end(), keys.begin(), keys.end());
    sequences.key_offsets.push_back(std::ssize(sequences.key_rows));
  }
};

}  // namespace

// Where open_clip takes the tower's parts into the model itself, it lists the table of tokens after the blocks.
TextEncoder::TextEncoder(const Scope& scope, const TextConfig& config, int64_t embed_dim)
    : TextTower(scope),
      config_(config),
      class_embedding_(config.pool == TextPool::kClassToken
                           ? &declare("cls_emb", {config.transformer.width}, Init::normal(0.01))
                           : nullptr),
      positions_(declare("positional_embedding", {config.positions(), config.transformer.width}, Init::normal(0.01))),
      projection_(config.projection == TextProjection::kMatrix
                      ? &declare("text_projection", {config.transformer.width, embed_dim}, by_width(config.transformer))
                      : nullptr),
      token_embedding_(scope.name.empty() ? nullptr : make_token_embedding()),
      transformer_(child("transformer.resblocks"), config.transformer,
                   usual_blocks(config.transformer, block_init(config.transformer), Library::kOpenClip)) {
  const int64_t width = config.transformer.width;
  if (!token_embedding_) token_embedding_ = make_token_embedding();
  norm_ = std::make_unique<LayerNorm>(child("ln_final"), width, config.transformer.norm_eps);
  biased_projection_ = make_if<Linear>(config.projection == TextProjection::kWithBias, child("text_projection"),
                                       std::vector{embed_dim, width}, by_width(config.transformer), Init::constant(0),
                                       Arithmetic::kFloat32);
  positions_.decay = WeightDecay::kExceptInTimm;
}

std::unique_ptr<Embedding> TextEncoder::make_token_embedding() {
  return std::make_unique<Embedding>(child("token_embedding"), config_.vocab_size, config_.transformer.width,
                                     Init::normal(0.02));
}

Encoded TextEncoder::forward(const PackedTokens& tokens, const Dropout& /*dropout*/) const {
  if (config_.pool == TextPool::kClassToken) return at_class_tokens(tokens);
  if (!config_.needs_padding()) return {at_end_tokens(up_to_end_tokens(tokens, config_))};
  // Without a mask the order of the rows does not matter, so the pooled token can be the last.
  std::vector<int32_t> ids = tokens.ids, positions = positions_of(tokens);
  for (int64_t i = 0; i < tokens.size(); ++i) {
    const int64_t pooled = tokens.offsets[i] + pooled_place(tokens[i], config_), last = tokens.offsets[i + 1] - 1;
    std::swap(ids[pooled], ids[last]);
    std::swap(positions[pooled], positions[last]);
  }
  return {project(run(ids, positions, {.offsets = tokens.offsets, .causal = config_.causal, .keep = Keep::kLast}))};
}

at::Tensor TextEncoder::run(std::span<const int32_t> ids, std::span<const int32_t> positions,
                            const Sequences& sequences) const {
  const c10::Device device = runtime().device;
  const at::Tensor embedded = (*token_embedding_)(to_device(ids, device));
  return transformer_(embedded.add(look_up(positions_, to_device(positions, device))), sequences, {});
}

// The masks are those that `ClassTokenLayout` describes, and the pooled token is that of `pooled_place`.
at::Tensor TextEncoder::encode_padded(const at::Tensor& ids) const {
  at::Tensor x = (*token_embedding_)(ids);
  Sequences one{.offsets = {0, config_.positions()}, .causal = config_.causal};
  if (class_embedding_ != nullptr) {
    x = at::cat({x, class_embedding_->tracked().unsqueeze(0)});
    one.hidden_keys = at::cat({ids.new_ones(1), ids}).eq(0);
  }
  if (config_.pool == TextPool::kLast || config_.pool == TextPool::kClassToken) one.keep = Keep::kLast;
  x = transformer_(x.add(positions_.tracked()), one, {});
  if (one.keep == Keep::kLast) return project(x);
  const at::Tensor is_end = config_.pool == TextPool::kHighestId ? ids.eq(ids.amax(0, true)) : ids.eq(config_.end_id);
  // Runtimes differ on which of two equal values is the largest.
  const at::Tensor ranks = is_end.to(at::kFloat).mul(ids.size(0)).sub(at::arange(ids.size(0), at::kFloat));
  return project(x.index_select(0, ranks.argmax(0, true)));
}

// Where the blocks need no gradients, a prefix that captions share is computed once.
at::Tensor TextEncoder::at_end_tokens(const PackedTokens& tokens) const {
  const bool is_trained = transformer_.is_trained() || token_embedding_->is_trained() || positions_.is_trained();
  if ((at::GradMode::is_enabled() && is_trained) || LoraDropout::is_active())
    return project(
        run(tokens.ids, positions_of(tokens), {.offsets = tokens.offsets, .causal = true, .keep = Keep::kLast}));
  const PrefixTree tree = share_prefixes(tokens);
  const at::Tensor branches = run(tree.own.ids, tree.positions,
                                  {.offsets = tree.own.offsets,
                                   .causal = true,
                                   .keep = Keep::kLast,
                                   .key_rows = tree.paths.ids,
                                   .key_offsets = tree.paths.offsets});
  return project(
      branches.new_empty(branches.sizes()).index_copy_(0, to_device(tree.order, branches.device()), branches));
}

Encoded TextEncoder::at_class_tokens(const PackedTokens& tokens) const {
  const auto last = static_cast<int32_t>(config_.context_length);
  ClassTokenLayout layout(tokens, last);
  const auto rows = [](const at::Tensor& x, const std::vector<int64_t>& numbers) {
    return x.index_select(0, to_device(numbers, x.device()));
  };
  layout.positions.push_back(last);
  const at::Tensor ids = to_device(layout.ids, runtime().device), positions = to_device(layout.positions, ids.device());
  const at::Tensor embedded = at::cat({(*token_embedding_)(ids), class_embedding_->tracked().unsqueeze(0)});
  const at::Tensor x =
      transformer_(rows(embedded.add(look_up(positions_, positions)), layout.order), layout.sequences, {});
  return {project(rows(x, layout.class_rows)), rows(x, layout.caption_rows)};
}

at::Tensor TextEncoder::project(const at::Tensor& pooled) const {
  at::Tensor x = (*norm_)(pooled);
  if (biased_projection_) return (*biased_projection_)(x);
  return projection_ != nullptr ? x.mm(projection_->tracked()) : x;
}

}  // namespace diptych
