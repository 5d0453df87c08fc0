#include "nn/dropout.h"

#include "base/random.h"
#include "device/transfer.h"
#include "ops/autograd.h"

namespace diptych {

Activation drop(const Activation& x, const ops::Mask& mask) {
  if (mask.rate == 0) return x;
  const at::Tensor y = ops::taking_any_gradient(
      ops::with_backward(ops::dropout(x.value.detach(), mask), x.value,
                         [mask](const at::Tensor& dy) { return ops::Tensors{ops::dropout(dy, mask)}; }));
  if (!x.remake) return y;
  return {y, [remake = x.remake, mask] { return ops::dropout(remake(), mask); }};
}

Dropout::Dropout(const DropRates& rates, std::span<const int64_t> keys, int64_t blocks, c10::Device device)
    : rates_(rates), keys_(to_device(keys, device)) {
  if (rates.path == 0) return;
  std::vector<float> scales;
  for (int64_t branch = 0; branch < 2 * blocks; ++branch) {
    const double rate =
        rates.path * static_cast<double>(branch % blocks) / static_cast<double>(std::max<int64_t>(1, blocks - 1));
    for (const int64_t key : keys) {
      scales.push_back(Random(Draw::kDropout, {key, branch}).uniform() < rate ? 0 : static_cast<float>(1 / (1 - rate)));
    }
  }
  path_scales_ = to_device(scales, device).view({2, blocks, -1});
}

ops::Mask Dropout::mask(Site site, int64_t block) const {
  const double rate = site == Site::kAttention    ? rates_.attention
                      : site == Site::kActivation ? rates_.activation
                                                  : rates_.hidden;
  return {keys_, static_cast<uint32_t>(Random(Draw::kDropout, {static_cast<int64_t>(site), block}).bits()), rate};
}

at::Tensor Dropout::path_scales(Site branch) const {
  return path_scales_.defined() ? path_scales_[static_cast<int64_t>(branch)] : at::Tensor();
}

at::Tensor Dropout::drop_path(const at::Tensor& x, Site branch, int64_t block) const {
  if (!path_scales_.defined() || block == 0) return x;
  const auto scale = [scales = path_scales(branch)[block].unsqueeze(1)](const at::Tensor& rows) {
    return rows.reshape({scales.size(0), -1}).mul(scales).to(rows.scalar_type()).view(rows.sizes());
  };
  return ops::taking_any_gradient(
      ops::with_backward(scale(x.detach()), x, [scale](const at::Tensor& dy) { return ops::Tensors{scale(dy)}; }));
}

}  // namespace diptych
