#pragma once

#include <memory>
#include <set>

#include "base/json.h"
#include "image/preprocess.h"
#include "nn/store.h"
#include "nn/transformer_config.h"

namespace diptych {

struct ImagePass;
template <class... Inputs>
class Encoder;
using ImageEncoder = Encoder<const at::Tensor&, const ImagePass&>;

// What is known of an image encoder, for images of one size, before it is built.
struct Outline {
  int64_t features = 0;  // The width of its result.
  int64_t blocks = 0;
  int64_t multiply_adds = 0;  // For one image, as papers count them.
  bool has_batch_norm = false;
  bool takes_vit_betas = false;  // Whether open_clip gives its models the defaults for Adam that it has for ViTs.
  Size grid{0, 0};               // Of the patches, or of the last feature map.
  int least_side = 1;            // Of an image.
  bool keeps_shapes = false;     // It takes each image at its own aspect ratio, in as many patches as fit the grid.

  // The parameter with a row for each place in the grid, after `extra_positions` other rows. Empty if there is none.
  std::string positions;
  int64_t extra_positions = 0;

  int64_t tokens = 0, token_width = 0;           // That it can give to a decoder.
  std::optional<TransformerConfig> transformer;  // If it is one.
  int64_t patch_size = 0;

  // `preprocess`, for a loader that feeds this encoder.
  PreprocessConfig feeding(PreprocessConfig preprocess) const {
    preprocess.flexible_patch = keeps_shapes ? static_cast<int>(patch_size) : 0;
    return preprocess;
  }

  int64_t patches() const { return int64_t{grid.width} * grid.height; }
};

// The linear layer that timm would put after an encoder.
struct Head {
  std::string name;
  Init weight, bias = Init::constant(0);
};

enum class WeightInit : uint8_t { kTimm, kXavier };
inline constexpr Names<WeightInit, 2> kWeightInitNames{{{"timm", WeightInit::kTimm}, {"xavier", WeightInit::kXavier}}};

// What flags may change of a classifier's encoder.
struct EncoderChanges {
  bool force_quick_gelu = false;
  std::optional<int64_t> pre_logits;  // The width of the tanh layer before the head; 0 for none.
  WeightInit init = WeightInit::kTimm;
};

// An image encoder's config, for images of any size. Each family has its own subclass, which never changes once made.
class Architecture : public std::enable_shared_from_this<Architecture> {
 public:
  using Pointer = std::shared_ptr<const Architecture>;
  virtual ~Architecture() = default;

  virtual std::unique_ptr<ImageEncoder> build(const Scope& scope, const PreprocessConfig& preprocess) const = 0;
  virtual Outline outline(Size image) const = 0;

  // The `architecture` and `model_args` of a timm config, from which `families.h` makes it again.
  virtual Json describe() const = 0;
  bool is_same(const Architecture& other) const;

  virtual Head head(int64_t /*outputs*/) const { return {"head", Init::normal(0.02)}; }

  // Null if the family has none of what `changes` asks for. `new_parts` gets the prefixes of the parameters that
  // earlier weights no longer give.
  virtual Pointer changed(const EncoderChanges& changes, std::set<std::string>& new_parts) const;

  // A CLIP model's image tower as the encoder of a classifier. It renames the tower's `weights`, of which there may be
  // none, to match.
  virtual Pointer as_trunk(StateDict& /*weights*/) const { return shared_from_this(); }

  // What that leaves out of a tower with these `weights`: from the trunk's features to embeddings, on the CPU.
  virtual at::Tensor project(const StateDict& /*weights*/, const at::Tensor& features) const { return features; }
};

// The `architecture` of a tower that only open_clip has. Its `model_args` are the keys of open_clip's config.
constexpr const char* kOpenClipTower = "open_clip";

// Those of `state` whose names start with `prefix`, without it.
StateDict weights_under(const StateDict& state, const std::string& prefix);

}  // namespace diptych
