#include "optim/moments.h"

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include "base/log.h"
#include "device/devices.h"

namespace diptych {
namespace {

Moments::Tensors zeros(int64_t count, int64_t size, const at::TensorOptions& options) {
  Moments::Tensors tensors;
  while (std::ssize(tensors) < count) tensors.push_back(at::empty(size, options.dtype(at::kFloat)).zero_());
  return tensors;
}

}  // namespace

Moments::Tensors slices(Moments::Tensors tensors, int64_t begin, int64_t end) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.slice(0, begin, end);
  }
  return tensors;
}

Moments::Moments(int64_t count, int64_t size, c10::Device device, std::optional<int64_t> piece)
    : device_(device), piece_(piece) {
  if (piece && !device.is_cpu()) {
    try {
      const c10::DeviceGuard current(device);
      tensors_ = zeros(count, size, at::TensorOptions().pinned_memory(true));
      are_pinned_ = true;
    } catch (const c10::Error&) {
      log::own_warning(
          "There is no pinned memory for the optimizer's moments, so each step will wait for their copies");
    }
  }
  if (!are_pinned_) tensors_ = zeros(count, size, piece ? c10::kCPU : device);
}

// The copies are on the stream of the work, which keeps them in order from step to step too.
void Moments::update(int64_t begin, int64_t end, const Tensors& flats,
                     const std::function<void(const Tensors&, const Tensors&)>& work) {
  if (!piece_) return work(slices(flats, begin, end), slices(tensors_, begin, end));
  for (int64_t first = begin; first < end; first += *piece_) {
    const int64_t last = std::min(first + *piece_, end);
    const Tensors kept = slices(tensors_, first, last);
    Tensors visiting;
    for (const at::Tensor& moment : kept) {
      visiting.push_back(moment.to(device_, at::kFloat, /*non_blocking=*/are_pinned_, /*copy=*/true));
    }
    work(slices(flats, first, last), visiting);
    for (size_t i = 0; i < kept.size(); ++i) kept[i].copy_(visiting[i], /*non_blocking=*/are_pinned_);
  }
}

const Moments::Tensors& Moments::settled() {
  if (are_pinned_) synchronize(device_);
  return tensors_;
}

}  // namespace diptych
