#pragma once

#include <string_view>

#include "kernels/tiles.h"

namespace diptych {

// The processor's units for products in bf16 and int8, as far as LibTorch's oneDNN can use them.
// ONEDNN_MAX_CPU_ISA lowers what is found.
struct MatrixUnits {
  std::string_view bf16;        // "AMX" or "AVX512-BF16"; empty if there are none.
  std::string_view int8;        // "AMX" or "AVX512-VNNI"; likewise.
  bool is_amx_refused = false;  // The processor has AMX, and the system does not let programs use it.
};
const MatrixUnits& matrix_units();

// Which kernel is fastest also depends on who made the processor.
bool is_amd();

// oneDNN's, for a type that has units.
kernels::TileKernels onednn_tiles();

// The fastest: oneDNN's on AMX, and diptych's own elsewhere.
kernels::TileKernels tile_kernels();

}  // namespace diptych
