#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace diptych {

// What an optimizer remembers of each weight: flat fp32 tensors of one size, which start as zeros.
class Moments {
 public:
  // 16 MB of each moment: a millisecond on the bus, beside which starting a copy costs little.
  static constexpr int64_t kPiece = 1 << 22;

  using Tensors = std::vector<at::Tensor>;

  // With a `piece`, they stay in host memory, and visit `device` that many values at a time.
  Moments(int64_t count, int64_t size, c10::Device device, std::optional<int64_t> piece = {});

  // Calls `work(parts, moments)` until values `begin` to `end` are covered, with the same stretch of each of `flats`
  // and of each moment, on the device. With pinned memory it does not wait for the device.
  void update(int64_t begin, int64_t end, const Tensors& flats,
              const std::function<void(const Tensors& parts, const Tensors& moments)>& work);

  // Wherever they are kept, to be read or written. Waits for any that are on their way to the host.
  const Tensors& settled();

 private:
  c10::Device device_;
  std::optional<int64_t> piece_;
  bool are_pinned_ = false;
  Tensors tensors_;
};

// The same stretch of each. One that is undefined stays so.
Moments::Tensors slices(Moments::Tensors tensors, int64_t begin, int64_t end);

}  // namespace diptych
