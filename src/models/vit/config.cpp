#include "models/vit/config.h"

#include "models/open_clip_keys.h"
#include "models/vit/vit.h"
#include "models/vit/weight_names.h"

namespace diptych {
namespace {

constexpr Names<VitPool, 2> kOpenClipPools{{{"tok", VitPool::kClassToken}, {"avg", VitPool::kAverage}}};
constexpr Names<VitPool, 3> kTimmPools{
    {{"token", VitPool::kClassToken}, {"avg", VitPool::kAverage}, {"map", VitPool::kLatent}}};

Json describe_open_clips(const VitConfig& config) {
  Json vision = transformer_keys(config.transformer);
  vision.update({{"head_width", config.transformer.width / config.transformer.heads},
                 {"patch_size", config.patch_size},
                 {"no_ln_pre", !config.has_norm_pre},
                 {"final_ln_after_pool", config.norm_after_pool},
                 {"pool_type", to_name(kOpenClipPools, config.pool)},
                 {"attentional_pool", config.pooler_queries > 0},
                 {"attn_pooler_queries", config.pooler_queries},
                 {"attn_pooler_heads", config.pooler_heads}});
  return {{"architecture", kOpenClipTower},
          {"model_args",
           {{"embed_dim", config.embed_dim},
            {"quick_gelu", config.transformer.gelu == Gelu::kQuick},
            {"vision_cfg", vision}}}};
}

// What timm has no argument for is written only where it is needed.
Json describe_timms(const VitConfig& config) {
  const TransformerConfig& transformer = config.transformer;
  Json arguments = vit_arguments(config);
  arguments.update({{"act_layer", to_name(kGeluNames, transformer.gelu)},
                    {"pre_norm", config.has_norm_pre},
                    {"fc_norm", config.norm_after_pool}});
  if (transformer.layer_scale) arguments["init_values"] = *transformer.layer_scale;
  const bool is_clips = config.has_norm_pre && transformer.norm_eps == TransformerConfig().norm_eps &&
                        config.pool != VitPool::kLatent && !config.has_conv_stem;
  if (transformer.norm_eps != kTimmNormEps && !is_clips) arguments["norm_eps"] = transformer.norm_eps;
  if (config.pre_logits > 0) arguments["representation_size"] = config.pre_logits;
  const char* name = config.pool == VitPool::kLatent ? "vit_base_patch16_siglip_224" : "vit_base_patch16_224";
  if (is_clips) name = "vit_base_patch16_clip_224";
  return {{"architecture", config.has_conv_stem ? "vit_base_mci_224" : name}, {"model_args", arguments}};
}

class VitArchitecture : public Architecture {
 public:
  explicit VitArchitecture(const VitConfig& config) : config_(config) {}

  const VitConfig& config() const { return config_; }

  std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const override {
    return std::make_unique<Vit>(scope, config_, preprocess, vit_blocks(config_));
  }
  Outline outline(Size image) const override { return config_.outline(image); }
  Json describe() const override {
    return config_.is_open_clips() ? describe_open_clips(config_) : describe_timms(config_);
  }
  Head head(int64_t outputs) const override { return {"head", config_.matrix_init(outline({}).features, outputs)}; }

  Pointer changed(const EncoderChanges& changes, std::set<std::string>& new_parts) const override {
    if (config_.is_open_clips()) return Architecture::changed(changes, new_parts);
    VitConfig next = config_;
    if (changes.force_quick_gelu) next.transformer.gelu = Gelu::kQuick;
    next.pre_logits = changes.pre_logits.value_or(next.pre_logits);
    if (next.pre_logits != config_.pre_logits) new_parts.insert("pre_logits.");
    next.init = changes.init;
    if (next.init != WeightInit::kTimm) next.class_token_init = Init::constant(0);
    return vit_architecture(next);
  }

  // As timm has it, without the projection. timm has nothing like CoCa's pooling.
  Pointer as_trunk(StateDict& weights) const override {
    if (config_.pooler_queries > 0) return shared_from_this();
    VitConfig trunk = config_;
    trunk.embed_dim = 0;
    trunk.norm_after_pool &= trunk.pool == VitPool::kAverage;  // With a class token the order makes no difference.
    weights = tower_under_timm_names(weights, trunk.norm_after_pool);
    return vit_architecture(trunk);
  }

  at::Tensor project(const StateDict& weights, const at::Tensor& features) const override {
    return config_.pooler_queries > 0 ? features : features.mm(weights.at("proj").cpu());
  }

 private:
  VitConfig config_;
};

std::optional<TimmModel> from_timm(const std::string& name, Fields& arguments, const std::string& pool) {
  std::optional<NamedVit> named = named_vit(name);
  if (!named) return std::nullopt;
  VitConfig& config = named->config;
  TransformerConfig& transformer = config.transformer;
  arguments.expect_defaults({{"qkv_bias", true}, {"class_token", config.class_tokens() > 0}});
  read_vit_arguments(arguments, pool, config, transformer.ratio());
  if (config.has_conv_stem && (config.patch_size != 16 || config.stem_width() == 0))
    fail("the convolutions of ", name, " need a patch_size of 16, and an embed_dim of 4 or more");
  if (const double scale = arguments.take("init_values", 0.0); scale != 0) transformer.layer_scale = scale;
  transformer.norm_eps = arguments.take("norm_eps", transformer.norm_eps);
  transformer.gelu = arguments.take_choice("act_layer", kGeluNames, transformer.gelu);
  config.has_norm_pre = arguments.take("pre_norm", config.has_norm_pre);
  if (config.pool == VitPool::kLatent) arguments.expect_defaults({{"fc_norm", false}});
  config.norm_after_pool = arguments.take("fc_norm", config.norm_after_pool);
  if (const Json width = arguments.take("representation_size"); !width.is_null())
    config.pre_logits = arguments.dimension("representation_size", width);
  return TimmModel{vit_architecture(config), named->preprocess};
}

Architecture::Pointer from_open_clip(Fields& fields, const TowerOptions& options) {
  fields.expect_defaults({{"pos_embed_type", "learnable"}});
  VitConfig config{.transformer = parse_transformer(fields, 768, options.quick_gelu),
                   .patch_size = fields.take_dimension("patch_size", 16),
                   .has_norm_pre = !fields.take("no_ln_pre", false),
                   .pool = fields.take_choice("pool_type", kOpenClipPools, VitPool::kClassToken),
                   .norm_after_pool = fields.take("final_ln_after_pool", false),
                   .embed_dim = options.embed_dim};
  config.transformer.heads = config.transformer.width / fields.take_dimension("head_width", 64);
  check_heads(config.transformer.width, config.transformer.heads, "vision_cfg");
  if (fields.take("attentional_pool", false)) {
    config.pooler_queries = fields.take_dimension("attn_pooler_queries", 256);
    config.pooler_heads = fields.take_dimension("attn_pooler_heads", 8);
    config.norm_after_pool = false;  // As in open_clip.
    check_heads(config.embed_dim, config.pooler_heads, "vision_cfg.attn_pooler_heads");
    if (config.pooler_queries < 2) fail("vision_cfg.attn_pooler_queries must be 2 or more");
  }
  return vit_architecture(config);
}

}  // namespace

const Family kVitFamily{from_timm, from_open_clip, clip_model_to_open_clip_names, vit_to_timm_names};

Init VitConfig::matrix_init(int64_t inputs, int64_t outputs) const {
  return Init::normal(init == WeightInit::kTimm ? 0.02 : std::sqrt(2) / std::sqrt(inputs + outputs));
}

TransformerConfig VitConfig::latent_sizes() const {
  TransformerConfig sizes = transformer;
  if (latent_heads > 0) sizes.heads = latent_heads;
  if (latent_mlp_width > 0) sizes.mlp_width = latent_mlp_width;
  return sizes;
}

Outline VitConfig::outline(Size image) const {
  const auto side = static_cast<int>(patch_size);
  const int64_t width = transformer.width;
  Outline outline{.features = is_open_clips()  ? embed_dim
                              : pre_logits > 0 ? pre_logits
                                               : width,
                  .blocks = transformer.layers,
                  .has_batch_norm = has_conv_stem,
                  .takes_vit_betas = true,
                  .grid = {image.width / side, image.height / side},
                  .positions = is_open_clips() ? "positional_embedding" : "pos_embed",
                  .extra_positions = has_conv_stem ? 0 : class_tokens(),
                  .transformer = transformer,
                  .patch_size = patch_size};
  const int64_t tokens = outline.patches() + class_tokens();
  int64_t& total = outline.multiply_adds;
  const int64_t values = int64_t{3} * side * side;
  const int64_t each_patch = has_conv_stem ? stem_width() * (values + 16 * stem_width() + 4 * width) : values * width;
  total =
      outline.patches() * each_patch + transformer.multiply_adds(tokens) + pooled_width() * (embed_dim + pre_logits);
  if (pooler_queries > 0) total += attention_multiply_adds(pooler_queries, tokens, embed_dim, width);
  if (pool == VitPool::kLatent)
    total += attention_multiply_adds(1, tokens, width, width) + 2 * width * latent_sizes().mlp_width;
  if (is_open_clips()) {
    outline.tokens = (pooler_queries > 0 ? pooler_queries : tokens) - 1;
    outline.token_width = pooled_width();
  }
  return outline;
}

void read_vit_arguments(Fields& arguments, const std::string& pool, VitConfig& config, double usual_mlp_ratio) {
  TransformerConfig& transformer = config.transformer;
  config.patch_size = arguments.take_dimension("patch_size", config.patch_size);
  transformer.width = arguments.take_dimension("embed_dim", transformer.width);
  transformer.layers = arguments.take_dimension("depth", transformer.layers);
  transformer.heads = arguments.take_dimension("num_heads", transformer.heads);
  if (transformer.width % transformer.heads != 0) fail("embed_dim does not divide into ", transformer.heads, " heads");
  transformer.mlp_width = arguments.take_mlp_width(transformer.width, usual_mlp_ratio);
  if (!pool.empty()) {
    const std::optional<VitPool> found = find_name(kTimmPools, pool);
    // Whether there is a learned query goes with the model's name.
    if (!found || (*found == VitPool::kLatent) != (config.pool == VitPool::kLatent))
      fail("the pooling \"", pool, "\" (global_pool, or timm_pool) is not built yet for this model");
    config.pool = *found;
  }
  config.norm_after_pool = config.pool == VitPool::kAverage;
}

Json vit_arguments(const VitConfig& config) {
  return {{"patch_size", config.patch_size},         {"embed_dim", config.transformer.width},
          {"depth", config.transformer.layers},      {"num_heads", config.transformer.heads},
          {"mlp_ratio", config.transformer.ratio()}, {"global_pool", to_name(kTimmPools, config.pool)}};
}

Architecture::Pointer vit_architecture(const VitConfig& config) { return std::make_shared<VitArchitecture>(config); }

const VitConfig* as_vit(const Architecture& encoder) {
  const auto* vit = dynamic_cast<const VitArchitecture*>(&encoder);
  return vit != nullptr ? &vit->config() : nullptr;
}

}  // namespace diptych
