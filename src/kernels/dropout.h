#pragma once

#include <cstdint>

#include "kernels/rows.h"

namespace diptych::kernels {

// Value i of a sample is kept if the hash of (key + i) ^ salt is at least a threshold. The hash is three xor-shifts
// with two products between them. Its factors are below 2^31, so that the plain form can work in int64 with no
// overflow.
constexpr uint32_t kDropoutFactor1 = 0x21f0aaad;
constexpr uint32_t kDropoutFactor2 = 0x735a2d97;

struct DropoutRun {
  int64_t count;
  uint32_t first;  // key + i, for the first value.
  uint32_t salt, threshold;
  float scale;
  InputRows x;  // One row of each, in the same type.
  OutputRows y;
};
void dropout(const DropoutRun& args);

}  // namespace diptych::kernels
