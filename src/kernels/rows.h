#pragma once

#include <cstdint>
#include <variant>

namespace diptych::kernels {

// Rows that lie `stride` values apart.
template <class T>
struct Rows {
  T* data;
  int64_t stride;
  T* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row, int64_t column = 0) const { return {data ? (*this)[row] + column : nullptr, stride}; }
  Rows<const T> as_const() const { return {data, stride}; }
};

// The upper half of a float's bits.
enum class Bf16 : uint16_t {};

// Activations are stored in either type. Kernels widen them as they load, and round to nearest even as they store.
using InputRows = std::variant<Rows<const float>, Rows<const Bf16>>;
using OutputRows = std::variant<Rows<float>, Rows<Bf16>>;

// A factor of a product. If it is packed, `from` holds only at the edges of its strips or panels.
template <class T>
struct FactorOf {
  const T* data;
  int64_t row_step, column_step;
  bool packed = false;

  FactorOf from(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step, packed};
  }
  FactorOf transposed() const { return {data, column_step, row_step}; }
};

// Part of a product's result.
struct ResultBlock {
  int64_t row, rows;
  int64_t column, columns;
};

}  // namespace diptych::kernels
