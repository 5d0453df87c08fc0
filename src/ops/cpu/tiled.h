#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/tiled_product.h"

namespace diptych::ops::cpu {

// Products in bf16 and int8 on all threads, and on the matrix units if there are any.
void multiply_tiled(const kernels::TiledProduct<kernels::Bf16>& product, const kernels::Epilogue& epilogue);
void multiply_tiled(const kernels::TiledProduct<int8_t>& product, kernels::ColumnScales scales,
                    const kernels::Epilogue& epilogue);

// a * b, for matrices that `is_factor` takes.
kernels::TiledProduct<kernels::Bf16> bf16_product(const at::Tensor& a, const at::Tensor& b);

// Stores the sums plus `start`, which is undefined, a row or `out` itself. It refers to both tensors.
kernels::Epilogue adding_into(const at::Tensor& out, const at::Tensor& start);

}  // namespace diptych::ops::cpu
