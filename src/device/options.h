#pragma once

#include <optional>
#include <string>

#include "base/names.h"

namespace diptych {

// The type of matrix products and of the activations between them. Weights, the residual stream, norms and the loss
// are always fp32, so open_clip's modes that also narrow those are served by the mixed ones. With int8,
// activations are rounded on their way into a product, and otherwise are in bf16 if the processor has units for that,
// or else fp32. kAuto is only a request: a Runtime has what it comes to.
enum class Precision : uint8_t { kFloat32, kBFloat16, kFloat16, kInt8, kAuto };
inline constexpr Names<Precision, 10> kPrecisionNames{{{"fp32", Precision::kFloat32},
                                                       {"amp_bf16", Precision::kBFloat16},
                                                       {"amp_bfloat16", Precision::kBFloat16},
                                                       {"bf16", Precision::kBFloat16},
                                                       {"pure_bf16", Precision::kBFloat16},
                                                       {"amp", Precision::kFloat16},
                                                       {"fp16", Precision::kFloat16},
                                                       {"pure_fp16", Precision::kFloat16},
                                                       {"int8", Precision::kInt8},
                                                       {"auto", Precision::kAuto}}};

struct RuntimeOptions {
  std::optional<std::string> device;  // If empty: the best one present.
  std::optional<Precision>
      precision;                   // If empty: fp32 on a CPU, and on an accelerator bf16 if it has that, or else fp16.
  std::optional<int64_t> threads;  // If empty: OMP_NUM_THREADS, or one for each core.
  bool ignores_local_rank = false;
  bool prefers_fp16 = false;  // On any accelerator, as a run that has a gradient scaler does.
};

}  // namespace diptych
