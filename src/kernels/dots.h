#pragma once

#include <cstdint>

// Products of one vector with others, for searches.
namespace diptych::kernels {

float dot(const float* a, const float* b, int64_t count);

// With each of `rows` rows of `width` small integers.
void dots_with_levels(const float* query, const int8_t* levels, int64_t rows, int64_t width, float* results);

}  // namespace diptych::kernels
