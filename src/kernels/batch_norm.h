#pragma once

#include <cstdint>

#include "kernels/rows.h"

// BatchNorm on rows [rows, width] that have a column for each channel, and are all of one type. Other arrays are
// [width] unless noted.
namespace diptych::kernels {

// Adds up each column's distances from its first row, and their squares. Unlike the squares of the values themselves,
// those keep their digits when the mean is large.
struct ColumnSpread {
  int64_t rows, width;
  InputRows x;
  float* origin;               // Gets the first row.
  float *distances, *squares;  // Added to.
};
void column_spread(const ColumnSpread& args);

// y = ((x - mean) * gain + beta) * row_scales + shortcut, and then perhaps ReLU.
struct BatchNormForward {
  int64_t rows, width;
  bool relu;
  InputRows x;
  const float *mean, *gain, *beta;
  const float* row_scales;  // [rows], or null
  InputRows shortcut;       // May be null.
  OutputRows y;
};
void batch_norm(const BatchNormForward& args);

// Takes dy back through ReLU, in place, and adds up g = dy * row_scales and g * (x - mean) for each column.
struct BatchNormSums {
  int64_t rows, width;
  OutputRows dy;
  InputRows y;  // Null without ReLU.
  InputRows x;
  const float *mean, *row_scales;
  float *sums, *products;  // Added to.
};
void batch_norm_sums(const BatchNormSums& args);

// x = dy * row_scales * gain + (x - mean) * slope + offset
struct BatchNormBackward {
  int64_t rows, width;
  InputRows dy;
  const float* row_scales;
  const float *mean, *gain, *slope, *offset;
  OutputRows x;
};
void batch_norm_backward(const BatchNormBackward& args);

}  // namespace diptych::kernels
