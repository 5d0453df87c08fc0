#pragma once

#include <c10/core/Allocator.h>
#include <torch/library.h>

#include <map>

namespace diptych::testing {

// While one exists, the operators run their CUDA forms on CPU tensors. New tensors then start as NaN and end at a page
// that cannot be touched, so a kernel that leaves a value out, or runs past the end, is found out.
class PretendGpu {
 public:
  explicit PretendGpu(bool is_ampere = true);
  ~PretendGpu();
  PretendGpu(const PretendGpu&) = delete;
  PretendGpu& operator=(const PretendGpu&) = delete;

  // Of the stand-ins for LibTorch's own CUDA kernels, by name.
  static std::map<std::string, int64_t> calls;

 private:
  c10::Allocator* usual_allocator_;
  torch::Library operators_;
  torch::Library stand_ins_;
};

}  // namespace diptych::testing
