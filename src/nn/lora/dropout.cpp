#include "nn/lora/dropout.h"

#include "nn/recompute.h"

namespace diptych {
namespace {

thread_local LoraDropout* active_dropout = nullptr;

at::Tensor keys_of(const Dropout& dropout) { return dropout.mask(Dropout::Site::kEnd).keys; }

}  // namespace

LoraDropout::LoraDropout(std::span<const int64_t> keys_of_samples, c10::Device device)
    : by_sample_({}, keys_of_samples, /*blocks=*/1, device) {
  active_dropout = this;
}

LoraDropout::~LoraDropout() { active_dropout = nullptr; }

bool LoraDropout::is_active() { return active_dropout != nullptr; }

void LoraDropout::pack_as(std::span<const int64_t> offsets) {
  if (is_active()) active_dropout->by_row_ = active_dropout->by_sample_.by_row(offsets);
}

// A block that is recomputed runs after its LoraDropout has ended.
ops::Mask LoraDropout::mask(int64_t rows, double rate, uint32_t salt) {
  if (rate == 0) return {};
  const at::Tensor keys = computed_once([rows]() -> ops::Tensors {
    if (!is_active()) return {at::Tensor()};
    const at::Tensor by_row = keys_of(active_dropout->by_row_);
    return {by_row.defined() && by_row.size(0) == rows ? by_row : keys_of(active_dropout->by_sample_)};
  })[0];
  return {keys, salt, keys.defined() ? rate : 0};
}

}  // namespace diptych
