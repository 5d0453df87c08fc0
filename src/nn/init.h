#pragma once

#include <cmath>
#include <cstdint>

namespace diptych {

// The distribution that a parameter starts from.
struct Init {
  enum class Kind : uint8_t { kConstant, kNormal, kUniform };
  Kind kind;
  double value;

  static Init constant(double value) { return {Kind::kConstant, value}; }
  static Init normal(double deviation) { return {Kind::kNormal, deviation}; }
  static Init uniform(double bound) { return {Kind::kUniform, bound}; }

  // What PyTorch gives a linear layer or a convolution, and its bias.
  static Init by_fan_in(int64_t inputs) { return uniform(1 / std::sqrt(inputs)); }

  // Xavier's rule, as PyTorch's MultiheadAttention applies it.
  static Init xavier(int64_t inputs, int64_t outputs) {
    return uniform(std::sqrt(6.0 / static_cast<double>(inputs + outputs)));
  }
};

}  // namespace diptych
