#pragma once

#include "image/image.h"
#include "nn/batch_norm.h"
#include "nn/transformer.h"

namespace diptych {

// What an encoder makes of a batch, in fp32.
struct Encoded {
  at::Tensor embeddings;  // [samples, features]
  at::Tensor tokens;      // For CoCa's decoder, if they were asked for.
};

// An encoder's parameters from its input to its output, in the groups that open_clip's --lock flags count. The last
// group takes a projection that is added after the encoder. A group may be empty, and then does not count.
using LayerGroups = std::vector<std::vector<Parameter*>>;

template <class... Inputs>
class Encoder : public Layer<Encoded(Inputs...)> {
 public:
  using Layer<Encoded(Inputs...)>::Layer;
  virtual LayerGroups layer_groups() const = 0;

  // The same for the decay of the rate by depth, where that divides the encoder otherwise.
  virtual LayerGroups depth_groups() const { return layer_groups(); }
};

// A group for each block, the last with the modules `with_last_block`; before them one for all that is not named here;
// and after them one for the modules `after` and the parameter `projection`. Any of those may be null.
LayerGroups groups_around(const Module& encoder, const Transformer& transformer,
                          std::initializer_list<const Module*> with_last_block,
                          std::initializer_list<const Module*> after, Parameter* projection);

// A group for the stem, one for each block with what lies between it and the block before, and one for the rest.
LayerGroups groups_of_blocks(const Module& encoder, const Module& stem, const std::vector<const Module*>& blocks);

// Multiplies the rate by `decay` for each group that lies after a parameter's own.
void decay_by_depth(LayerGroups groups, double decay);

// For a model that does not pass on to timm's optimizers which of its parameters are not to decay.
void decay_all_matrices(const Module& module);

// How a batch of images is run. The default is for evaluating.
struct ImagePass {
  Statistics statistics = Statistics::kRunning;
  std::vector<int32_t> kept_patches;  // [images, kept], if some are dropped.
  bool wants_tokens = false;          // As [images, tokens, width].
  Dropout dropout;
  std::vector<Size> sizes;  // A batch's `own_sizes`.
};

// Takes pixels [images, height, width, 3], in bytes or in fp32 on their scale.
using ImageEncoder = Encoder<const at::Tensor&, const ImagePass&>;

}  // namespace diptych
