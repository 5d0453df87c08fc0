#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

namespace diptych::testing {

inline at::Tensor random_floats(at::IntArrayRef shape, double scale = 1) {
  return at::randn(shape, at::kFloat).mul(scale);
}

// The same values in fp64, as a leaf for autograd.
inline at::Tensor exact(const at::Tensor& x) { return x.to(at::kDouble).clone().requires_grad_(); }

// The largest error, against the largest expected value or 1, is at most `tolerance`. NaN never passes.
inline ::testing::AssertionResult close(const at::Tensor& got, const at::Tensor& expected, double tolerance = 3e-6) {
  if (got.sizes() != expected.sizes())
    return ::testing::AssertionFailure() << got.sizes() << " is not " << expected.sizes();
  const double scale = std::max(1.0, expected.abs().max().item<double>());
  const double error = got.to(at::kDouble).sub(expected).abs().max().item<double>() / scale;
  if (error <= tolerance) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the error is " << error << " for " << got.sizes();
}

}  // namespace diptych::testing
