#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>

#include "nn/transformer.h"
#include "support/bare_model.h"
#include "support/tensors.h"

namespace diptych::testing {
namespace {

// With the keys of one sequence shared by the next and only the last rows kept, as in a text tower.
at::Tensor encode(const Runtime& runtime, const at::Tensor& x) {
  const at::NoGradGuard no_grad;
  const TransformerConfig config{.width = 96, .heads = 2, .layers = 3, .mlp_width = 200};
  BareModel model(runtime);
  const Transformer transformer(model.child("blocks"), config,
                                usual_blocks(config, BlockInit::as_pytorch(config), Library::kOpenClip));
  model.store.initialize(0);
  const at::Tensor images = transformer(x, Sequences::uniform(2, 2, Keep::kAll), {});
  const at::Tensor texts = transformer(x, {{0, 3, 4}, true, Keep::kLast, {0, 1, 2, 0, 1, 3}, {0, 3, 6}}, {});
  return images.slice(0, 2).add(texts).sub(x.slice(0, 2), 2);  // What the blocks have added.
}

}  // namespace

// Only a processor with bf16 units chooses the second, so it is asked for here.
TEST(Precision, Int8StaysCloseWithActivationsOfEitherType) {
  at::manual_seed(0);
  const at::Tensor x = random_floats({4, 96}), expected = encode({}, x);
  const at::Tensor wide = encode({.precision = Precision::kInt8}, x);
  const at::Tensor narrow = encode({.precision = Precision::kInt8, .cpu_has_bf16 = true}, x);
  EXPECT_FALSE(narrow.equal(wide));
  // Each product is off by about 2%, and a branch has two.
  for (const at::Tensor& got : {wide, narrow})
    EXPECT_LT(got.sub(expected).norm().div(expected.norm()).item<double>(), 0.04);
}

}  // namespace diptych::testing
