#include "models/bert/bert.h"

namespace diptych {
namespace {

// x = norm(x + attention(x)), and then x = norm(x + mlp(x)).
class BertBlock : public Block {
 public:
  BertBlock(const Scope& scope, const TransformerConfig& sizes, Init init)
      : Block(scope),
        attention_(child("attention"),
                   {sizes.width, init, {"self.query", "self.key", "self.value", "output.dense"}, 0}),
        norm_1_(child("attention.output.LayerNorm"), sizes.width, sizes.norm_eps),
        mlp_(child(""), {.width = sizes.width,
                         .hidden = sizes.mlp_width,
                         .gelu = sizes.gelu,
                         .first = init,
                         .second = init,
                         .names = {"intermediate.dense", "output.dense"}}),
        norm_2_(child("output.LayerNorm"), sizes.width, sizes.norm_eps) {}

 private:
  Stream forward(Stream stream, const BlockPass& pass) const override {
    using Site = Dropout::Site;
    const at::Tensor x = stream.sum();
    const at::Tensor attended = pass.drop_values(attention_(x, pass), Site::kAttentionBranch);
    const Activation y = norm_1_.of_sum({pick_rows(x, pass.query_rows), attended});
    return {norm_2_.of_sum({y.value, pass.drop_values(mlp_(y, {}), Site::kMlpBranch)}).value};
  }

  SplitAttention attention_;
  LayerNorm norm_1_;
  Mlp mlp_;
  LayerNorm norm_2_;
};

}  // namespace

Bert::Bert(const Scope& scope, const TextConfig& config, const HubTextConfig& hub)
    : TextModel(scope),
      embeddings_(child("embeddings")),
      words_(embeddings_.child("word_embeddings"), config.vocab_size, config.transformer.width,
             Init::normal(hub.deviation)),
      transformer_(child("encoder.layer"), config.transformer, [&](const Scope& place, int64_t /*index*/) {
        return std::make_unique<BertBlock>(place, config.transformer, Init::normal(hub.deviation));
      }) {
  const int64_t width = config.transformer.width;
  const Init init = Init::normal(hub.deviation);
  const auto table = [&](const char* name, int64_t rows) {
    return std::make_unique<Embedding>(embeddings_.child(name), rows, width, init);
  };
  // RoBERTa lists its table of positions last.
  if (hub.model == HubModel::kBert) positions_ = table("position_embeddings", hub.positions);
  token_types_ = table("token_type_embeddings", hub.token_types);
  norm_ = std::make_unique<LayerNorm>(embeddings_.child("LayerNorm"), width, config.transformer.norm_eps);
  if (!positions_) positions_ = table("position_embeddings", hub.positions);
  pooler_ = make_if<Linear>(hub.pool == HubPool::kFirstThroughDense, child("pooler.dense"), std::vector{width, width},
                            init, Init::constant(0), Arithmetic::kFloat32);
}

at::Tensor Bert::forward(const TextRows& rows, const Dropout& dropout) const {
  const at::Tensor words = words_(rows.ids).add((*token_types_)(rows.ids.new_zeros(1)));
  const at::Tensor embedded = dropout(norm_->of_sum({words, (*positions_)(rows.positions)}).value);
  const at::Tensor x = transformer_(embedded, rows.sequences, dropout);
  return pooler_ ? (*pooler_)(x).tanh() : x;
}

}  // namespace diptych
