#include "models/text/hub_config.h"

#include "models/open_clip_keys.h"

namespace diptych {
namespace {

constexpr Names<HubModel, 4> kHubModels{{{"bert", HubModel::kBert},
                                         {"roberta", HubModel::kRoberta},
                                         {"xlm-roberta", HubModel::kRoberta},
                                         {"m2m_100", HubModel::kM2m100}}};
constexpr Names<Gelu, 5> kHubActivations{{{"gelu", Gelu::kExact},
                                          {"relu", Gelu::kRelu},
                                          {"gelu_new", Gelu::kTanh},
                                          {"gelu_pytorch_tanh", Gelu::kTanh},
                                          {"quick_gelu", Gelu::kQuick}}};
constexpr Names<HubPool, 4> kHubPools{{{"mean_pooler", HubPool::kMean},
                                       {"max_pooler", HubPool::kMax},
                                       {"cls_pooler", HubPool::kFirstThroughDense},
                                       {"cls_last_hidden_state_pooler", HubPool::kFirst}}};
constexpr Names<TextProjection, 3> kHubProjections{
    {{"mlp", TextProjection::kMlp}, {"linear", TextProjection::kMatrix}, {"", TextProjection::kNone}}};

double take_rate(Fields& fields, const char* key, double fallback) {
  const double rate = fields.take(key, fallback);
  if (rate < 0 || rate >= 1) fail(key, " must be from 0 to below 1");
  return rate;
}

// Both take Transformers' defaults. The keys that they leave are for other heads, or for generating text.
void read_bert(Fields& fields, TextConfig& text, HubTextConfig& hub, DropRates& drops) {
  fields.expect_defaults(
      {{"position_embedding_type", "absolute"}, {"is_decoder", false}, {"add_cross_attention", false}});
  text.transformer = {.width = fields.take_dimension("hidden_size", 768),
                      .heads = fields.take_dimension("num_attention_heads", 12),
                      .layers = fields.take_dimension("num_hidden_layers", 12),
                      .mlp_width = fields.take_dimension("intermediate_size", 3072),
                      .norm_eps = fields.take("layer_norm_eps", 1e-12),
                      .gelu = fields.take_choice("hidden_act", kHubActivations, Gelu::kExact)};
  text.vocab_size = fields.take_dimension("vocab_size", nullptr);
  hub.positions = fields.take_dimension("max_position_embeddings", 512);
  hub.token_types = fields.take_dimension("type_vocab_size", 2);
  hub.deviation = fields.take("initializer_range", hub.deviation);
  drops = {.hidden = take_rate(fields, "hidden_dropout_prob", 0.1),
           .attention = take_rate(fields, "attention_probs_dropout_prob", 0.1)};
}

void read_m2m100(Fields& fields, TextConfig& text, HubTextConfig& hub, DropRates& drops) {
  if (fields.take("encoder_layerdrop", 0.05) != 0) fail("an encoder_layerdrop other than 0 is not built yet");
  text.transformer = {.width = fields.take_dimension("d_model", 1024),
                      .heads = fields.take_dimension("encoder_attention_heads", 16),
                      .layers = fields.take_dimension("encoder_layers", 12),
                      .mlp_width = fields.take_dimension("encoder_ffn_dim", 4096),
                      .gelu = fields.take_choice("activation_function", kHubActivations, Gelu::kRelu)};
  if (text.transformer.width < 4 || text.transformer.width % 2 != 0) fail("d_model must be even, and 4 or more");
  text.vocab_size = fields.take_dimension("vocab_size", nullptr);
  hub.scales_embeddings = fields.take("scale_embedding", true);
  hub.deviation = fields.take("init_std", hub.deviation);
  drops = {.hidden = take_rate(fields, "dropout", 0.1),
           .activation = take_rate(fields, "activation_dropout", 0),
           .attention = take_rate(fields, "attention_dropout", 0.1)};
}

// With a null, open_clip takes the model's own way, and BERT's then has no dense layer.
HubPool take_pool(Fields& text_cfg, HubModel model) {
  const HubPool own = model == HubModel::kRoberta ? HubPool::kMean : HubPool::kFirst;
  const HubPool pool =
      text_cfg.has("hf_pooler_type") ? text_cfg.take_choice("hf_pooler_type", kHubPools, own) : HubPool::kMean;
  return model == HubModel::kM2m100 && pool == HubPool::kFirstThroughDense ? HubPool::kFirst : pool;
}

}  // namespace

TextConfig parse_hub_text(Fields& text_cfg, int64_t embed_dim, DropRates& drops) {
  const auto name = text_cfg.take<std::string>("hf_model_name", "");
  TextConfig text{.context_length = text_cfg.take_dimension("context_length", 77), .causal = false};
  HubTextConfig& hub = text.hub.emplace();
  in_context("the text model " + name, [&] {
    Fields fields(text_cfg.take(kHubConfigKey), "");
    const auto type = fields.take<std::string>("model_type", "");
    const std::optional<HubModel> model = find_name(kHubModels, type);
    if (!model)
      fail("its model_type '", type, "' is not built yet. Those that are: ", join(std::views::keys(kHubModels)));
    hub.model = *model;
    hub.padding_id = fields.take("pad_token_id", hub.model == HubModel::kBert ? 0 : 1);
    (hub.model == HubModel::kM2m100 ? read_m2m100 : read_bert)(fields, text, hub, drops);
    check_heads(text.transformer.width, text.transformer.heads, "its config");
    if (hub.padding_id < 0 || hub.padding_id >= text.vocab_size) fail("its pad_token_id is not in its vocabulary");
    if (hub.positions > 0 && hub.first_position() + text.context_length > hub.positions) {
      fail("it has positions for ", hub.positions - hub.first_position(), " tokens, and the context length is ",
           text.context_length);
    }
  });
  hub.pool = take_pool(text_cfg, hub.model);
  text.projection = text_cfg.has("hf_proj_type")
                        ? text_cfg.take_choice("hf_proj_type", kHubProjections, TextProjection::kNone)
                        : TextProjection::kMlp;
  if (text.projection == TextProjection::kNone && text.transformer.width != embed_dim)
    fail("with no hf_proj_type, embed_dim must be the width of ", name, ", ", text.transformer.width);
  // As in open_clip, the model's own config says these.
  text_cfg.ignore({"width", "heads", "layers", "vocab_size", "hf_model_pretrained", "output_tokens"});
  return text;
}

}  // namespace diptych
