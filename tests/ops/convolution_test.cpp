#include "ops/convolution.h"

#include <ATen/Parallel.h>
#include <ATen/ops/conv2d.h>

#include "ops/batch_norm.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

namespace diptych::testing {
namespace {

class ConvolutionOps : public OnEachInstructionSet {};
ON_EACH_INSTRUCTION_SET(ConvolutionOps);

void expect_agreement(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  const at::Tensor x64 = exact(x), weight64 = exact(weight);
  const at::Tensor expected = at::conv2d(x64.permute({0, 3, 1, 2}), weight64, {}, stride, 1).permute({0, 2, 3, 1});
  const at::Tensor dy = random_floats(expected.sizes()), earlier = random_floats(weight.sizes());
  expected.backward(dy);
  const int usual_threads = at::get_num_threads();
  for (const int threads : {1, 3}) {
    at::set_num_threads(threads);
    const at::Tensor dweight = earlier.clone();
    EXPECT_TRUE(close(ops::convolution(x, weight, stride), expected));
    EXPECT_TRUE(close(ops::convolution_backward(dy, x, weight, stride, dweight, /*wants_dx=*/true), x64.grad()));
    EXPECT_TRUE(close(dweight, weight64.grad().add(earlier)));
  }
  at::set_num_threads(usual_threads);
}

}  // namespace

// One pixel; odd sides; several blocks of channels, the last a part of one; and several groups of tiles.
TEST_P(ConvolutionOps, AgreeWithAutogradAsCloselyAsADirectSum) {
  for (const auto& [images, height, width, inputs, outputs] :
       {std::array<int64_t, 5>{1, 1, 1, 32, 32}, {2, 7, 5, 96, 160}, {4, 10, 47, 32, 32}}) {
    for (const int64_t stride : {1, 2}) {
      expect_agreement(random_floats({images, height, width, inputs}).relu(), random_floats({outputs, inputs, 3, 3}),
                       stride);
    }
  }
}

TEST_P(ConvolutionOps, MomentsSurviveALargeMean) {
  const at::Tensor x = random_floats({1000, 21}).add(1000);
  x.select(1, 3).fill_(0.1);
  const ops::Moments moments = ops::channel_moments(x);
  EXPECT_TRUE(close(moments.mean, exact(x).mean(0)));
  EXPECT_TRUE(close(moments.variance, exact(x).var(0, /*unbiased=*/false), 1e-5));
  EXPECT_EQ(moments.variance[3].item<float>(), 0);
}

}  // namespace diptych::testing
