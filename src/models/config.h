#pragma once

#include <optional>
#include <variant>

#include "base/json.h"
#include "image/preprocess.h"
#include "kernels/gelu_form.h"
#include "models/resnet_config.h"
#include "text/clean.h"

namespace diptych {

// As timm spells them.
inline constexpr Names<Gelu, 3> kGeluNames{
    {{"gelu", Gelu::kExact}, {"quick_gelu", Gelu::kQuick}, {"gelu_tanh", Gelu::kTanh}}};

struct TransformerConfig {
  int64_t width = 0;
  int64_t heads = 0;
  int64_t layers = 0;
  int64_t mlp_width = 0;
  std::optional<double> layer_scale;  // The initial value of LayerScale, if there is any.
  double norm_eps = 1e-5;
  Gelu gelu = Gelu::kExact;
  bool operator==(const TransformerConfig&) const = default;
};

// open_clip and timm truncate width * ratio, so a ratio that rounds down would lose a unit.
constexpr double mlp_ratio(double width, double mlp_width) {
  return mlp_width / width * width >= mlp_width ? mlp_width / width : (mlp_width + 0.5) / width;
}

struct VisionConfig {
  TransformerConfig transformer;
  Size image_size;
  int64_t patch_size = 0;
  bool has_ln_pre = true;
  bool average_pool = false;  // Of the patches, in place of taking the class token.
  bool norm_after_pool = false;
  Size grid() const {
    return {image_size.width / static_cast<int>(patch_size), image_size.height / static_cast<int>(patch_size)};
  }
  int64_t patches() const { return int64_t{grid().width} * grid().height; }
  bool operator==(const VisionConfig&) const = default;
};

// The three kinds of image tower. This is open_clip's own ViT.
struct VitTowerConfig : VisionConfig {
  int64_t pooler_queries = 0;  // Of CoCa's attention pooling, if it has that.
  int64_t pooler_heads = 0;
  bool operator==(const VitTowerConfig&) const = default;
};

// timm's, with no class token and with attention pooling.
struct SiglipTowerConfig : VisionConfig {
  bool operator==(const SiglipTowerConfig&) const = default;
};

struct ResNetTowerConfig {
  ResNetConfig trunk;
  Size image_size;
  int64_t heads = 0;
  Size grid() const { return {(image_size.width + 1) / 32, (image_size.height + 1) / 32}; }
  int64_t width() const { return 32 * trunk.width; }
  bool operator==(const ResNetTowerConfig&) const = default;
};

using ImageTowerConfig = std::variant<VitTowerConfig, SiglipTowerConfig, ResNetTowerConfig>;

// The token whose output stands for a text.
enum class TextPool : uint8_t {
  kHighestId,   // CLIP's end token.
  kLast,        // Of the padded context.
  kClassToken,  // CoCa's, which follows the padded context.
};

enum class TextProjection : uint8_t { kNone, kMatrix, kWithBias };

struct TextConfig {
  TransformerConfig transformer;
  int64_t context_length = 0;
  int64_t vocab_size = 0;
  bool causal = true;
  TextPool pool = TextPool::kHighestId;
  TextProjection projection = TextProjection::kMatrix;
  int64_t positions() const { return context_length + (pool == TextPool::kClassToken ? 1 : 0); }
  bool operator==(const TextConfig&) const = default;
};

struct ClipConfig {
  int64_t embed_dim = 0;
  ImageTowerConfig image;
  double patch_dropout = 0;
  TextConfig text;
  std::string tokenizer;                     // A repository, a folder, or kOwnTokenizer. Empty for CLIP's.
  Cleaning cleaning;                         // For such a tokenizer.
  std::optional<TransformerConfig> decoder;  // CoCa's.
  bool custom_text = false;                  // The text tower's names then start with `text.`.
  double init_logit_scale = 0;
  std::optional<double> init_logit_bias;

  Size image_size() const {
    return std::visit([](const auto& tower) { return tower.image_size; }, image);
  }
  Size image_grid() const {
    return std::visit([](const auto& tower) { return tower.grid(); }, image);
  }
  void set_image_size(Size size) {
    std::visit([size](auto& tower) { tower.image_size = size; }, image);
  }
  bool has_batch_norm() const { return std::holds_alternative<ResNetTowerConfig>(image); }
  std::string text_prefix() const { return custom_text ? "text." : ""; }
};

// How SigLIP starts the logits.
constexpr double kSigmoidScale = 10, kSigmoidBias = -10;

// Names the tokenizer that lies beside the config.
constexpr const char* kOwnTokenizer = ".";

constexpr const char* kIsClassifier =
    "this is a classifier and not a CLIP model. It goes with `classify`, `eval --val-data` and `train --task "
    "classify`.";

// Reads open_clip's `model_cfg`. A key that is unknown, or that asks for something not built, fails by name.
ClipConfig parse_clip_config(const Json& model_cfg);

// diptych's own key of `preprocess_cfg`, of timm's `pretrained_cfg` and of Transformers' image settings.
constexpr const char* kCropRoundsDown = "crop_rounds_down";

// Reads open_clip's `preprocess_cfg` over the defaults. The size always comes from the model.
PreprocessConfig parse_preprocess_config(const Json& preprocess_cfg, Size size);
Json preprocess_json(const PreprocessConfig& config);

}  // namespace diptych
