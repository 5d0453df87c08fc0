#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "dist/backends.h"

namespace diptych {
namespace {

// Its base would warn, and abort the communicators in place of letting them finish.
class Nccl : public c10d::ProcessGroupNCCL {
 public:
  using ProcessGroupNCCL::ProcessGroupNCCL;
  ~Nccl() override { ProcessGroupNCCL::shutdown(); }
};

c10::intrusive_ptr<c10d::Backend> make_nccl(const BackendRequest& request) {
  if (!request.device.is_cuda() || (!request.name.empty() && request.name != "nccl")) return {};
  // With priority, a bucket of gradients does not queue behind the backward pass.
  const auto options = Nccl::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = std::chrono::milliseconds(std::llround(1000 * request.timeout_seconds));
  return c10::make_intrusive<Nccl>(request.store, request.rank, request.ranks, options);
}

[[maybe_unused]] const bool is_added = (add_backend_maker(make_nccl), true);

}  // namespace
}  // namespace diptych
