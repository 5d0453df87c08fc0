#include "dist/backends.h"

// PyTorch 2.16 has only the second.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using c10d::ProcessGroupNCCL;
constexpr bool kMustBeGivenItsDevice = false;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using c10d::nccl2::ProcessGroupNCCL;
constexpr bool kMustBeGivenItsDevice = true;
#endif

namespace diptych {
namespace {

std::shared_ptr<c10d::Backend> make_nccl(const BackendRequest& request) {
  if (!request.device.is_cuda() || (!request.name.empty() && request.name != "nccl")) return {};
  // With priority, a bucket of gradients does not queue behind the backward pass.
  const auto options = ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = std::chrono::milliseconds(std::llround(1000 * request.timeout_seconds));
  const auto nccl = c10::make_intrusive<ProcessGroupNCCL>(request.store, request.rank, request.ranks, options);
  if (kMustBeGivenItsDevice) nccl->setBoundDeviceId(request.device);
  // Its destructor alone would warn, and abort the communicators in place of letting them finish. A subclass cannot see
  // to that, since it would need symbols that LibTorch does not export.
  return {nccl.get(), [nccl](c10d::Backend* /*same*/) { nccl->shutdown(); }};
}

[[maybe_unused]] const bool is_added = (add_backend_maker(make_nccl), true);

}  // namespace
}  // namespace diptych
