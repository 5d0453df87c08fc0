#include "ops/attention.h"

#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/empty.h>

#include <deque>

#include "device/transfer.h"
#include "ops/cuda/common.h"

// LibTorch's two variable-length kernels. Both line a causal mask up at a sequence's end, as our layout does.
namespace diptych::ops::cuda {
namespace {

constexpr int64_t kMostSequences = 65535;  // They are one dimension of the kernels' grids.
constexpr int64_t kWidestFlashHead = 128;  // Wider ones have no backward pass on some GPUs.
constexpr int64_t kCausalFromBottomRight = 2;

enum class Kernel : uint8_t { kPlain, kFlash, kEfficient };

Kernel kernel_for(const Qkv& x, int64_t sequences, int64_t heads) {
  const int64_t head_width = x.q.size(1) / heads;
  for (const at::Tensor& rows : {x.q, x.k, x.v}) {
    if (!is_aligned(rows) || rows.stride(1) != 1 || rows.stride(0) % gpu::kPack != 0) return Kernel::kPlain;
  }
  if (!has_kernels(x.q.scalar_type()) || head_width % gpu::kPack != 0 || sequences > kMostSequences)
    return Kernel::kPlain;
  const bool has_flash = is_half(x.q.scalar_type()) && diptych::cuda::is_ampere_or_newer(x.q.device());
  return has_flash && head_width <= kWidestFlashHead ? Kernel::kFlash : Kernel::kEfficient;
}

struct Offsets {
  std::vector<int64_t> on_host;
  at::Tensor on_device;
  int64_t longest = 0;
};

// Every block of a tower has the same offsets, going forward and going back, so the last few are kept.
std::shared_ptr<const Offsets> send(at::IntArrayRef offsets, c10::Device device) {
  constexpr size_t kKept = 8;
  thread_local std::deque<std::shared_ptr<const Offsets>> kept;
  for (const auto& sent : kept) {
    if (sent->on_device.device() == device && offsets.equals(sent->on_host)) return sent;
  }
  Offsets sent{offsets.vec(), to_device(offsets, device, at::kInt)};
  for (size_t i = 1; i < offsets.size(); ++i) sent.longest = std::max(sent.longest, offsets[i] - offsets[i - 1]);
  if (kept.size() == kKept) kept.pop_back();
  return kept.emplace_front(std::make_shared<Offsets>(std::move(sent)));
}

// Flash attention takes [rows, heads, head_width], and the efficient kind the same as a batch of one.
at::Tensor by_head(const at::Tensor& rows, int64_t heads, Kernel kernel) {
  const at::Tensor split = rows.unflatten(1, {heads, -1});
  return kernel == Kernel::kFlash ? split : split.unsqueeze(0);
}

std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                           at::IntArrayRef query_offsets, at::IntArrayRef key_offsets, int64_t heads,
                                           bool causal) {
  const Kernel kernel = kernel_for({q, k, v}, std::ssize(key_offsets) - 1, heads);
  if (kernel == Kernel::kPlain) return plain::attention(q, k, v, query_offsets, key_offsets, heads, causal);
  const c10::DeviceGuard current(q.device());
  const auto queries = send(query_offsets, q.device()), keys = send(key_offsets, q.device());
  const auto split = [&](const at::Tensor& rows) { return by_head(rows, heads, kernel); };
  const auto first_two = [&](const auto& results) {
    return std::tuple{std::get<0>(results).reshape(q.sizes()), std::get<1>(results)};
  };
  if (kernel == Kernel::kFlash) {
    return first_two(at::_flash_attention_forward(split(q), split(k), split(v), queries->on_device, keys->on_device,
                                                  queries->longest, keys->longest, /*dropout_p=*/0, causal,
                                                  /*return_debug_mask=*/false));
  }
  return first_two(at::_efficient_attention_forward(
      split(q), split(k), split(v), /*bias=*/{}, queries->on_device, keys->on_device, queries->longest, keys->longest,
      /*dropout_p=*/0, causal ? kCausalFromBottomRight : 0, /*compute_log_sumexp=*/true));
}

void backward(const at::Tensor& dout, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
              const at::Tensor& out, const at::Tensor& lse, at::IntArrayRef query_offsets, at::IntArrayRef key_offsets,
              int64_t heads, bool causal, const at::Tensor& dq, const at::Tensor& dk, const at::Tensor& dv) {
  const Kernel kernel = kernel_for({q, k, v}, std::ssize(key_offsets) - 1, heads);
  if (kernel == Kernel::kPlain) {
    plain::attention_backward(dout, q, k, v, out, lse, query_offsets, key_offsets, heads, causal, dq, dk, dv);
    return;
  }
  const c10::DeviceGuard current(q.device());
  const auto queries = send(query_offsets, q.device()), keys = send(key_offsets, q.device());
  const auto split = [&](const at::Tensor& rows) { return by_head(rows, heads, kernel); };
  const auto keep = [&](const auto& grads) {
    split(dq).copy_(std::get<0>(grads));
    split(dk).copy_(std::get<1>(grads));
    split(dv).copy_(std::get<2>(grads));
  };
  // Without dropout the seeds are not read. They have the types that the forward passes give.
  if (kernel == Kernel::kFlash) {
    const at::Tensor seeds = q.new_empty(2, at::kUInt64);
    keep(at::_flash_attention_backward(split(dout), split(q), split(k), split(v), split(out), lse, queries->on_device,
                                       keys->on_device, queries->longest, keys->longest, /*dropout_p=*/0, causal, seeds,
                                       seeds));
    return;
  }
  const at::Tensor seed = at::empty({}, at::kLong);
  keep(at::_efficient_attention_backward(split(dout), split(q), split(k), split(v), /*bias=*/{}, split(out),
                                         queries->on_device, keys->on_device, queries->longest, keys->longest, lse,
                                         /*dropout_p=*/0, seed, seed, causal ? kCausalFromBottomRight : 0,
                                         /*bias_requires_grad=*/false));
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) {
  library.impl("attention", TORCH_FN(forward));
  library.impl("attention_backward", TORCH_FN(backward));
}

}  // namespace diptych::ops::cuda
