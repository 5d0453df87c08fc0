#include "ops/checks/trials.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "base/multiples.h"
#include "device/transfer.h"
#include "ops/adamw.h"
#include "ops/add_layer_norm.h"
#include "ops/attention.h"
#include "ops/batch_norm.h"
#include "ops/bias_gelu.h"
#include "ops/convolution.h"
#include "ops/depthwise.h"
#include "ops/dispatch.h"
#include "ops/dropout.h"
#include "ops/matmul.h"
#include "ops/matmul_gelu.h"
#include "ops/packed_linear.h"
#include "ops/reductions.h"
#include "ops/rope.h"
#include "ops/sgd.h"
#include "ops/swiglu.h"
#include "ops/to_patches.h"

namespace diptych::ops {
namespace {

using Shape = std::array<int64_t, 2>;

std::vector<Shape> row_shapes(const TrialRun& run) {
  return run.cases<Shape>(1, {{37, 768}, {1, 8}, {9, 1000}, {5, 1664}, {3, 8192}, {2, 8200}, {7, 21}, {8300, 24}});
}

void try_add_layer_norm(TrialRun& run) {
  for (const Shape& shape : row_shapes(run)) {
    for (const bool adds : {true, false}) {
      // With an offset, which a variance taken in one pass would not survive.
      const at::Tensor x = run.wide(shape, 1, 8), gamma = run.wide(shape[1]), beta = run.wide(shape[1]);
      const Normalized norm =
          add_layer_norm(x, adds ? run.narrow(shape) : at::Tensor(), gamma, beta, 1e-2, run.narrow_type());
      const at::Tensor dsum = adds ? run.wide(shape) : at::Tensor();
      const auto [dx, dgamma, dbeta] = add_layer_norm_backward(run.narrow(shape), dsum, norm, gamma);
      run.forward.insert(run.forward.end(), {norm.sum, norm.y});
      run.backward.insert(run.backward.end(), {dx, dgamma, dbeta});
    }
  }
}

void try_bias_gelu(TrialRun& run) {
  for (const Shape& shape : row_shapes(run)) {
    for (const double scale : {1.0, 60.0}) {
      for (const Gelu form : {Gelu::kExact, Gelu::kQuick, Gelu::kTanh, Gelu::kRelu}) {
        const at::Tensor x = run.narrow(shape, scale), bias = run.wide(shape[1]);
        const auto [dx, dbias] = bias_gelu_backward(run.narrow(shape), x, bias, form);
        run.forward.push_back(bias_gelu(x, bias, form));
        run.backward.insert(run.backward.end(), {dx, dbias});
      }
    }
  }
}

void try_swiglu(TrialRun& run) {
  for (const Shape& shape : row_shapes(run)) {
    for (const double scale : {1.0, 60.0}) {
      const at::Tensor gate = run.narrow(shape, scale), x = run.narrow(shape);
      const auto [dgate, dx] = swiglu_backward(run.narrow(shape), gate, x);
      run.forward.push_back(swiglu(gate, x));
      run.backward.insert(run.backward.end(), {dgate, dx});
    }
  }
}

void try_rope(TrialRun& run) {
  for (const auto& [sequences, places, heads, head_width] :
       run.cases<std::array<int64_t, 4>>(1, {{2, 17, 3, 64}, {1, 300, 2, 88}, {3, 5, 3, 12}, {4, 1, 1, 2}})) {
    const at::Tensor x = run.narrow({sequences * places, heads * head_width}), angles = run.wide({places, head_width});
    run.forward.push_back(rope(x, angles));
    run.backward.push_back(rope(x, angles, /*inverse=*/true));
  }
}

struct AttentionCase {
  AttentionLayout layout;
  int64_t head_width;
};

std::vector<AttentionCase> attention_cases(const TrialRun& run) {
  const std::vector<int64_t> images{0, 50, 100}, long_images{0, 257, 514}, captions{0, 1, 3, 20, 97};
  const std::vector<int64_t> pooled{0, 1, 2, 3, 4}, after_prefixes{0, 1, 2, 7, 40};
  std::vector<int64_t> many{0};
  while (many.size() < 1100) many.push_back(many.back() + 1 + std::ssize(many) % 5);
  return run.cases<AttentionCase>(5, {{{images, images, 2, false}, 64},
                                      {{{0, 1, 2}, images, 2, false}, 88},
                                      {{captions, captions, 2, true}, 64},
                                      {{pooled, captions, 2, true}, 64},
                                      {{after_prefixes, captions, 2, true}, 64},
                                      {{long_images, long_images, 3, false}, 80},
                                      {{images, images, 2, false}, 104},
                                      {{captions, captions, 1, true}, 136},
                                      {{captions, captions, 3, true}, 12},
                                      {{many, many, 2, true}, 16}});
}

void try_attention(TrialRun& run) {
  for (const auto& [layout, head_width] : attention_cases(run)) {
    const int64_t width = layout.heads * head_width;
    // Slices of wider matrices, as in a block.
    const auto split = [&](const at::Tensor& q, const at::Tensor& kv) {
      return Qkv{q.slice(1, width), kv.slice(1, 0, width), kv.slice(1, width)};
    };
    const at::Tensor q = run.narrow({layout.query_offsets.back(), 2 * width});
    const at::Tensor kv = run.narrow({layout.key_offsets.back(), 2 * width});
    const Qkv x = split(q, kv), grads = split(q.new_full(q.sizes(), NAN), kv.new_full(kv.sizes(), NAN));
    const Attended attended = attention(x, layout);
    attention_backward(run.narrow(x.q.sizes()), x, attended, layout, grads);
    run.forward.push_back(attended.out);
    run.backward.insert(run.backward.end(), {grads.q, grads.k, grads.v});
  }
}

void try_to_patches(TrialRun& run) {
  const std::array<double, 3> mean{0.48, 0.45, 0.40}, std{0.26, 0.5, 0.27};
  for (const auto& [height, width, patch] : run.cases<std::array<int64_t, 3>>(2, {{64, 96, 32},
                                                                                  {28, 56, 14},
                                                                                  {224, 224, 16},
                                                                                  {38, 48, 7},
                                                                                  {24, 40, 16},
                                                                                  {23, 37, 7},
                                                                                  {32, 512, 32},
                                                                                  {32, 544, 32}})) {
    run.forward.push_back(to_patches(run.bytes({3, height, width, 3}), patch, mean, std, run.narrow_type()));
  }
}

void try_batch_norm(TrialRun& run) {
  for (const Shape& shape : run.cases<Shape>(1, {{147, 64}, {5, 2048}, {8300, 21}})) {
    for (const bool ends_block : {true, false}) {
      const auto optional = [&](const at::Tensor& x) { return ends_block ? x : at::Tensor(); };
      const at::Tensor x = run.narrow(shape), dy = run.narrow(shape);
      const ChannelNorm norm{channel_moments(x), run.wide(shape[1]), run.wide(shape[1]), 1e-2,
                             optional(run.wide(shape[0]))};
      run.forward.insert(run.forward.end(), {norm.moments.mean, norm.moments.variance});
      run.forward.push_back(batch_norm(x, norm, optional(run.narrow(shape)), /*relu=*/ends_block));
      // Not with that result, since its rounding decides what ReLU lets through.
      const at::Tensor sums = batch_norm_sums(dy, optional(run.narrow(shape)), x, norm);
      batch_norm_backward(dy, x, norm, sums, shape[0]);
      run.backward.insert(run.backward.end(), {sums.to(run.narrow_type()), dy, x});
    }
  }
}

struct ConvolutionCase {
  std::array<int64_t, 4> x;
  int64_t outputs, side, stride;
};

// None is quick: no accelerator has a fused form, and models without convolutions need not wait for its library.
void try_convolution(TrialRun& run) {
  for (const auto& [shape, outputs, side, stride] : run.cases<ConvolutionCase>(0, {{{2, 30, 23, 3}, 16, 7, 2},
                                                                                   {{3, 14, 14, 64}, 96, 3, 1},
                                                                                   {{1, 7, 5, 21}, 13, 3, 1},
                                                                                   {{2, 9, 12, 96}, 32, 3, 2}})) {
    const at::Tensor x = run.narrow(shape), weight = run.narrow({outputs, shape[3], side, side});
    const at::Tensor y = convolution(x, weight, stride), grad = run.wide(weight.sizes());
    const at::Tensor dx = convolution_backward(run.narrow(y.sizes()), x, weight, stride, grad, /*wants_dx=*/true);
    run.forward.push_back(y);
    run.backward.insert(run.backward.end(), {dx, grad.to(run.narrow_type())});
  }
}

// None is quick, as above.
void try_depthwise(TrialRun& run) {
  for (const auto& [shape, outputs, side, stride] : run.cases<ConvolutionCase>(0, {{{2, 14, 14, 48}, 48, 7, 1},
                                                                                   {{3, 16, 24, 21}, 21, 3, 1},
                                                                                   {{2, 9, 16, 19}, 38, 7, 2},
                                                                                   {{2, 30, 27, 32}, 64, 3, 2},
                                                                                   {{1, 2, 1, 5}, 5, 5, 1},
                                                                                   {{2, 8, 7, 24}, 24, 1, 2}})) {
    const at::Tensor x = run.wide(shape), weight = run.wide({outputs, 1, side, side});
    const at::Tensor y = depthwise(x, weight, stride == 1 ? run.wide(outputs) : at::Tensor(), stride);
    const auto [dx, dweight, dbias] = depthwise_backward(run.wide(y.sizes()), x, weight, stride, /*wants_dx=*/true);
    run.forward.push_back(y);
    run.backward.insert(run.backward.end(), {dx, dweight, dbias});
  }
}

// A layer's output, and the gradient of its weight written and then added to.
void try_matmul(TrialRun& run) {
  for (const auto& [rows, inputs, outputs] :
       run.cases<std::array<int64_t, 3>>(1, {{50, 96, 72}, {1, 7, 5}, {131, 588, 200}})) {
    const at::Tensor x = run.narrow({rows, inputs}), dy = run.narrow({rows, outputs});
    const at::Tensor weight = run.narrow({outputs, inputs}), grad = run.wide({outputs, inputs});
    run.forward.push_back(matmul(x, weight.t(), run.wide(outputs)));
    // The plain form rounds each product to the compute type, so that is as exact as these need be.
    matmul_into(grad, dy.t(), x);
    run.backward.push_back(grad.to(run.narrow_type(), /*non_blocking=*/false, /*copy=*/true));
    matmul_into(grad, dy.t(), x, grad);
    run.backward.push_back(grad.to(run.narrow_type()));
  }
}

void try_matmul_gelu(TrialRun& run) {
  for (const auto& [rows, inputs, outputs] :
       run.cases<std::array<int64_t, 3>>(1, {{50, 96, 72}, {1, 7, 5}, {131, 70, 203}})) {
    const at::Tensor x = run.narrow({rows, inputs}, 1 / std::sqrt(inputs)), bias = run.wide(outputs);
    const auto [hidden, y] = matmul_gelu(x, run.narrow({outputs, inputs}).t(), bias, Gelu::kExact);
    const ActivationGradients grads =
        matmul_gelu_backward(x, run.narrow({inputs, outputs}), run.narrow({rows, outputs}), bias, Gelu::kQuick);
    run.forward.insert(run.forward.end(), {hidden, y});
    run.backward.insert(run.backward.end(), {grads.dhidden, grads.dbias.to(run.narrow_type()), grads.y});
  }
}

// The values need no rounding, so the sums are as exact as fp32.
void try_cast_and_sum(TrialRun& run) {
  for (const Shape& shape : row_shapes(run)) {
    const at::Tensor x = run.narrow(shape);
    for (const at::Tensor& given : {x, widened(x)}) {
      const auto [rows, sums] = cast_and_sum(given, run.narrow_type());
      run.forward.insert(run.forward.end(), {rows, sums});
    }
  }
}

// Samples of 197 values end inside a pack, and the last key wraps around.
void try_dropout(TrialRun& run) {
  for (const int64_t width : run.cases<int64_t>(1, {197, 3, 9, 20'000})) {
    const at::Tensor x = run.narrow({8, width});
    const std::vector<int64_t> keys{0, 1, 77, 1 << 20, 1 << 30, INT32_MAX, int64_t{INT32_MAX} + 5, UINT32_MAX - 1};
    run.forward.push_back(dropout(x, {to_device(keys, x.device()), 0x9e3779b9, 0.3}));
  }
}

void try_packed_linear(TrialRun& run) {
  for (const Shape& shape : run.cases<Shape>(1, {{72, 96}, {5, 7}})) {
    const at::Tensor weight = run.narrow(shape), bias = run.wide(shape[0]);
    const at::Tensor x = run.narrow({13, shape[1]});
    const PackedMatrix packed = pack_matrix(weight, /*in_integers=*/false);
    run.forward.insert(run.forward.end(),
                       {packed_linear(x, packed, bias), packed_linear(x, packed, bias, Gelu::kTanh)});
  }
}

std::vector<int64_t> update_sizes(const TrialRun& run) { return run.cases<int64_t>(1, {4160, 8, 1001}); }

// Calls `update(grad, step, grad_scale)` five times. The third is to be skipped.
template <class Update>
void take_steps(TrialRun& run, int64_t size, const Update& update) {
  for (const auto& [step, scale] : {std::pair{1, 0.75F}, {2, 1.0F}, {3, NAN}, {3, 0.25F}, {100'000, 1.0F}}) {
    const at::Tensor grad = run.wide(size, std::isnan(scale) ? INFINITY : 3);
    update(grad, grad.new_full({}, step, at::kLong), grad.new_full({}, scale));
  }
}

void try_adamw(TrialRun& run) {
  for (const int64_t size : update_sizes(run)) {
    for (const bool decoupled : {true, false}) {
      const at::Tensor weight = run.wide(size), rounded = run.narrow(size);
      const at::Tensor exp_avg = weight.new_zeros(size), exp_avg_sq = weight.new_zeros(size);
      take_steps(run, size, [&](const at::Tensor& grad, const at::Tensor& step, const at::Tensor& scale) {
        adamw({weight, grad, exp_avg, exp_avg_sq, rounded}, {0.1, 0.9, 0.999, 1e-2, 0.2, step, scale, decoupled});
      });
      run.forward.insert(run.forward.end(), {weight, exp_avg, exp_avg_sq, rounded});
    }
  }
}

void try_lamb_direction(TrialRun& run) {
  for (const int64_t size : update_sizes(run)) {
    const at::Tensor weight = run.wide(size), exp_avg = weight.new_zeros(size), exp_avg_sq = weight.new_zeros(size);
    std::vector<at::Tensor> directions;
    take_steps(run, size, [&](const at::Tensor& grad, const at::Tensor& step, const at::Tensor& scale) {
      lamb_direction({weight, grad, exp_avg, exp_avg_sq}, {0.1, 0.9, 0.999, 1e-2, 0.2, step, scale});
      directions.push_back(grad);
    });
    run.forward.insert(run.forward.end(), {weight, exp_avg, exp_avg_sq, directions.front(), directions.back()});
  }
}

void try_sgd(TrialRun& run) {
  for (const int64_t size : update_sizes(run)) {
    const at::Tensor weight = run.wide(size), velocity = weight.new_zeros(size), rounded = run.narrow(size);
    take_steps(run, size, [&](const at::Tensor& grad, const at::Tensor& /*step*/, const at::Tensor& scale) {
      sgd({weight, grad, velocity}, {0.1, 0.9, 0.2, scale});
      sgd({.weight = weight, .grad = grad, .rounded = rounded}, {0.1, 0, 0.2, scale});
    });
    run.forward.insert(run.forward.end(), {weight, velocity, rounded});
  }
}

// Some rows are named many times, as the commonest tokens are, and some never.
void try_add_rows(TrialRun& run) {
  for (const Shape& shape : run.cases<Shape>(1, {{300, 64}, {5, 21}, {9000, 8}})) {
    std::vector<int64_t> places(shape[0]);
    for (int64_t i = 0; i < shape[0]; ++i) places[i] = i * i % 17;
    const at::Tensor table = run.wide({20, shape[1]});
    add_rows(table, to_device(places, table.device()), run.wide(shape));
    run.forward.push_back(table);
  }
}

// The check for overflow rests on one NaN or infinity showing, wherever it lies.
template <at::Tensor (*kSize)(const at::Tensor&), int64_t kStep>
void try_size(TrialRun& run) {
  for (const int64_t count : run.cases<int64_t>(1, {70'001, 3, 3'000'000})) {
    const int64_t size = round_up(count, kStep);
    const at::Tensor values = run.wide(size);
    run.forward.push_back(kSize(values));
    std::vector<at::Tensor> seen;
    for (const int64_t place : {int64_t{0}, size / 2, size - 1}) {
      for (const float odd : {NAN, INFINITY, -INFINITY}) {
        const at::Tensor spoilt = values.clone();
        spoilt.narrow(0, place, 1).fill_(odd);
        seen.push_back(kSize(spoilt).isfinite().logical_not());
      }
    }
    run.forward.push_back(at::stack(seen).to(values.scalar_type()));
  }
}

template <auto&... kPlain>
void replace(const char* fault) {
  ((fault_of<kPlain> = fault), ...);
  ((is_replaced<kPlain> = true), ...);
}

}  // namespace

TrialRun::TrialRun(c10::Device device, at::ScalarType compute_type, Depth depth, bool is_reference)
    : device_(is_reference ? c10::kCPU : device),
      compute_type_(compute_type),
      depth_(depth),
      is_reference_(is_reference),
      generator_(at::detail::createCPUGenerator(0)) {}

at::Tensor TrialRun::draw(at::IntArrayRef shape, double scale, double shift, at::ScalarType type) {
  const at::Tensor values = at::empty(shape, at::kFloat).normal_(0, 1, generator_).mul_(scale).add_(shift).to(type);
  return is_reference_ ? values.to(at::kDouble) : values.to(device_);
}

at::Tensor TrialRun::wide(at::IntArrayRef shape, double scale, double shift) {
  return draw(shape, scale, shift, at::kFloat);
}

at::Tensor TrialRun::narrow(at::IntArrayRef shape, double scale) { return draw(shape, scale, 0, compute_type_); }

at::Tensor TrialRun::bytes(at::IntArrayRef shape) {
  return at::empty(shape, at::kByte).random_(generator_).to(device_);
}

// An operator comes after those that its plain form calls.
std::span<const Trial> trials() {
  static constexpr std::array<Trial, 20> kTrials{{
      {"add_layer_norm", try_add_layer_norm, replace<plain::add_layer_norm, plain::add_layer_norm_backward>},
      {"bias_gelu", try_bias_gelu, replace<plain::bias_gelu, plain::bias_gelu_backward>},
      {"swiglu", try_swiglu, replace<plain::swiglu, plain::swiglu_backward>},
      {"rope", try_rope, replace<plain::rope>},
      {"attention", try_attention, replace<plain::attention, plain::attention_backward>},
      {"to_patches", try_to_patches, replace<plain::to_patches>},
      {"batch_norm", try_batch_norm,
       replace<plain::channel_moments, plain::batch_norm, plain::batch_norm_sums, plain::batch_norm_backward>},
      {"convolution", try_convolution, replace<plain::convolution, plain::convolution_backward>},
      {"depthwise", try_depthwise, replace<plain::depthwise, plain::depthwise_backward>},
      {"matmul", try_matmul, replace<plain::matmul>},
      {"matmul_gelu", try_matmul_gelu, replace<plain::matmul_gelu, plain::matmul_gelu_backward>},
      {"cast_and_sum", try_cast_and_sum, replace<plain::cast_and_sum>},
      {"packed_linear", try_packed_linear, replace<plain::pack_matrix, plain::packed_linear>},
      {"dropout", try_dropout, replace<plain::dropout>},
      {"adamw", try_adamw, replace<plain::adamw>},
      {"lamb_direction", try_lamb_direction, replace<plain::lamb_direction>},
      {"sgd", try_sgd, replace<plain::sgd>},
      {"add_rows", try_add_rows, replace<plain::add_rows>},
      {"largest_magnitude", try_size<largest_magnitude, 1>, replace<plain::largest_magnitude>},
      {"norm", try_size<norm, kNormStep>, replace<plain::norm>},
  }};
  return kTrials;
}

}  // namespace diptych::ops
