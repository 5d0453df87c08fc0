#include "nn/dropout.h"

#include "base/random.h"
#include "device/transfer.h"
#include "ops/autograd.h"

namespace diptych {

std::vector<int64_t> dropout_keys(int64_t seed, int64_t step, int64_t first, int64_t count, int64_t tower) {
  std::vector<int64_t> keys;
  for (int64_t sample = first; sample < first + count; ++sample) {
    Random random(Draw::kDropout, {seed, step, sample});
    for (int64_t i = 0; i < tower; ++i) random.bits();
    keys.push_back(static_cast<int64_t>(random.bits() >> 32));
  }
  return keys;
}

Activation drop(const Activation& x, const ops::Mask& mask) {
  if (mask.rate == 0) return x;
  const at::Tensor y = ops::taking_any_gradient(
      ops::with_backward(ops::dropout(x.value.detach(), mask), x.value,
                         [mask](const at::Tensor& dy) { return ops::Tensors{ops::dropout(dy, mask)}; }));
  if (!x.remake) return y;
  return {y, [remake = x.remake, mask] { return ops::dropout(remake(), mask); }};
}

Dropout::Dropout(const DropRates& rates, std::span<const int64_t> keys, int64_t blocks, c10::Device device)
    : rates_(rates), host_keys_(keys.begin(), keys.end()), keys_(to_device(keys, device)) {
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

Dropout Dropout::by_row(std::span<const int64_t> offsets) const {
  if (!keys_.defined()) return {};
  std::vector<int64_t> keys, samples;
  for (int64_t i = 0; i < std::ssize(host_keys_); ++i) {
    Random random(Draw::kDropout, {host_keys_[i]});
    for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row)
      keys.push_back(static_cast<int64_t>(random.bits() >> 32));
    samples.resize(keys.size(), i);
  }
  Dropout rows;
  rows.rates_ = rates_;
  rows.is_by_row_ = true;
  rows.keys_ = to_device(keys, keys_.device());
  if (path_scales_.defined()) rows.path_scales_ = path_scales_.index_select(2, to_device(samples, keys_.device()));
  return rows;
}

Dropout Dropout::of_rows(const at::Tensor& rows) const {
  Dropout some = *this;
  if (!is_by_row_) return some;
  some.keys_ = keys_.index_select(0, rows);
  if (path_scales_.defined()) some.path_scales_ = path_scales_.index_select(2, rows);
  return some;
}

ops::Mask Dropout::mask(Site site, int64_t block) const {
  const double rate = site == Site::kAttention    ? rates_.attention
                      : site == Site::kActivation ? rates_.activation
                                                  : rates_.hidden;
  return {keys_, static_cast<uint32_t>(Random(Draw::kDropout, {static_cast<int64_t>(site), block}).bits()), rate,
          is_by_row_};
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
