#include "models/text_tower.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>

#include "device/transfer.h"
#include "ops/autograd.h"
#include "text/prefix_tree.h"

namespace diptych {
namespace {

BlockInit block_init(const TransformerConfig& config) {
  const double deviation = 1 / std::sqrt(config.width);
  const Init into_residual = Init::normal(deviation / std::sqrt(2 * config.layers));
  return {.in_proj = Init::normal(deviation),
          .out_proj = into_residual,
          .fc = Init::normal(1 / std::sqrt(2 * config.width)),
          .proj = into_residual};
}

// Rows of `table`. Autograd would build a gradient as large as the table; this adds to the used rows in place.
at::Tensor look_up(Parameter* table, const std::vector<int32_t>& rows) {
  const at::Tensor index = to_device(rows, table->value().device());
  return ops::with_backward(table->value().index_select(0, index), {}, [table, index](const at::Tensor& grad) {
    table->grad().index_add_(0, index, grad);
    table->finish_grad();
    return at::Tensor();
  });
}

// The end token has the highest id, and a caption that spells it out ends there.
PackedTokens up_to_end_tokens(const PackedTokens& tokens) {
  PackedTokens used;
  for (int64_t i = 0; i < tokens.size(); ++i)
    used.push_back({tokens[i].begin(), std::ranges::max_element(tokens[i]) + 1});
  return used;
}

std::vector<int32_t> positions_of(const PackedTokens& tokens) {
  std::vector<int32_t> positions;
  for (int64_t i = 0; i < tokens.size(); ++i) {
    for (int32_t position = 0; position < std::ssize(tokens[i]); ++position) positions.push_back(position);
  }
  return positions;
}

}  // namespace

TextTower::TextTower(const Scope& scope, const TextConfig& config, int64_t embed_dim)
    : positional_embedding_(
          scope.declare("positional_embedding", {config.context_length, config.transformer.width}, Init::normal(0.01))),
      text_projection_(scope.declare("text_projection", {config.transformer.width, embed_dim},
                                     Init::normal(1 / std::sqrt(config.transformer.width)))),
      transformer_(scope / "transformer", config.transformer, block_init(config.transformer)),
      token_embedding_(
          scope.declare("token_embedding.weight", {config.vocab_size, config.transformer.width}, Init::normal(0.02))),
      ln_final_(scope / "ln_final", config.transformer.width, config.transformer.norm_eps) {}

at::Tensor TextTower::operator()(const PackedTokens& tokens) const {
  const PackedTokens used = up_to_end_tokens(tokens);
  if (at::GradMode::is_enabled()) return run(used.ids, positions_of(used), {.offsets = used.offsets});
  const PrefixTree tree = share_prefixes(used);
  const at::Tensor branches =
      run(tree.own.ids, tree.positions,
          {.offsets = tree.own.offsets, .key_rows = tree.paths.ids, .key_offsets = tree.paths.offsets});
  return branches.new_empty(branches.sizes()).index_copy_(0, to_device(tree.order, branches.device()), branches);
}

at::Tensor TextTower::run(const std::vector<int32_t>& ids, const std::vector<int32_t>& positions,
                          Sequences sequences) const {
  sequences.causal = true;
  sequences.keep = Keep::kLast;
  const at::Tensor x = look_up(token_embedding_, ids).add(look_up(positional_embedding_, positions));
  return ln_final_(transformer_(x, sequences)).mm(text_projection_->tracked());
}

}  // namespace diptych
