#pragma once

#include <cstdint>
#include <vector>

#include "base/names.h"

namespace diptych {

// That in which gradients travel between ranks.
enum class ReduceType : uint8_t { kFloat32, kBFloat16 };
inline constexpr Names<ReduceType, 2> kReduceTypeNames{
    {{"fp32", ReduceType::kFloat32}, {"bf16", ReduceType::kBFloat16}}};

// How ranks share a model. By default each has all of it.
struct ParallelOptions {
  bool shards_optimizer = false;  // A step gathers the weights once, and reduces the gradients once.
  bool fsdp = false;              // Each pass through a block does.
  bool keeps_after_forward = false;
  int64_t stages = 1;
  std::vector<int64_t> blocks_per_stage;  // If empty, as even as can be.
  ReduceType reduce_type = ReduceType::kFloat32;

  bool divides() const { return shards_optimizer || fsdp || stages > 1; }
};

}  // namespace diptych
