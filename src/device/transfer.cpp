#include "device/transfer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/error.h"

namespace diptych {
namespace {

// In the order of DType.
constexpr std::array<at::ScalarType, kDTypes.size()> kScalarTypes{at::kFloat, at::kDouble, at::kHalf,  at::kBFloat16,
                                                                  at::kLong,  at::kInt,    at::kShort, at::kChar,
                                                                  at::kByte,  at::kBool};

// What an accelerator offers for copies. A plug-in need not have either, and says so only by throwing.
struct Route {
  bool has_pinned_memory = false;
  std::optional<c10::Stream> side_stream;
};

Route find_route(c10::Device device) {
  Route route;
  try {
    route.has_pinned_memory = at::empty(1, at::TensorOptions(at::kByte).pinned_memory(true)).defined();
    route.side_stream = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
  } catch (const c10::Error&) {
    route.side_stream.reset();
  }
  return route;
}

const Route& route_to(c10::Device device) {
  static std::mutex mutex;
  static std::unordered_map<c10::Device, Route> routes;
  const std::scoped_lock lock(mutex);
  if (!routes.contains(device)) routes[device] = find_route(device);
  return routes[device];
}

// The allocator of pinned memory does not hand a block out again until the copies from it have ended.
at::Tensor staging(int64_t size, at::ScalarType type, c10::Device device) {
  if (device.is_cpu()) return at::empty(size, type);
  const c10::DeviceGuard current(device);  // Or a loader's thread would open device 0.
  return at::empty(size, at::TensorOptions(type).pinned_memory(route_to(device).has_pinned_memory));
}

at::Tensor send(const at::Tensor& staged, c10::Device device) {
  if (device.is_cpu()) return staged;
  return staged.to(device, staged.scalar_type(), /*non_blocking=*/route_to(device).has_pinned_memory);
}

template <class Out, class In>
at::Tensor send_values(std::span<const In> values, c10::Device device) {
  const at::Tensor staged = staging(std::ssize(values), c10::CppTypeToScalarType<Out>::value, device);
  std::ranges::copy(values, staged.data_ptr<Out>());
  return send(staged, device);
}

}  // namespace

at::Tensor to_tensor(const HostTensor& host) {
  const char* data = host.bytes.data();
  std::shared_ptr<const void> owner = host.owner;
  if (reinterpret_cast<uintptr_t>(data) % info(host.dtype).size != 0) {
    const auto copy = std::make_shared<std::vector<char>>(host.bytes.begin(), host.bytes.end());
    data = copy->data();
    owner = copy;
  }
  return at::from_blob(
      const_cast<char*>(data), host.shape, host.strides, [owner](void* /*data*/) {},
      at::TensorOptions(kScalarTypes[static_cast<size_t>(host.dtype)]));
}

HostTensor to_host(const at::Tensor& tensor) {
  const auto host = std::make_shared<at::Tensor>(tensor.cpu().contiguous());
  const auto* type = std::ranges::find(kScalarTypes, host->scalar_type());
  if (type == kScalarTypes.end()) fail("cannot store a tensor of type ", host->scalar_type());
  return {.dtype = static_cast<DType>(type - kScalarTypes.begin()),
          .shape = host->sizes().vec(),
          .strides = contiguous_strides(host->sizes().vec()),
          .bytes = {static_cast<const char*>(host->const_data_ptr()), host->nbytes()},
          .owner = host};
}

const at::Tensor& copy_to_host(const at::Tensor& tensor, at::Tensor& buffer) {
  if (!buffer.defined()) buffer = at::empty(tensor.sizes(), tensor.scalar_type());
  return buffer.copy_(tensor);
}

at::Tensor view_of(std::span<uint8_t> bytes) { return at::from_blob(bytes.data(), std::ssize(bytes), at::kByte); }

at::Tensor to_device(std::span<const int64_t> values, c10::Device device, at::ScalarType type) {
  return type == at::kInt ? send_values<int32_t>(values, device) : send_values<int64_t>(values, device);
}

at::Tensor to_device(std::span<const int32_t> values, c10::Device device) {
  return send_values<int64_t>(values, device);
}

at::Tensor to_device(std::span<const float> values, c10::Device device) { return send_values<float>(values, device); }

PixelBuffer allocate_pixels(size_t size, c10::Device device) {
  if (device.is_cpu()) return PixelBuffer::allocate(size);
  const at::Tensor staged = staging(static_cast<int64_t>(size), at::kByte, device);
  return {{staged.data_ptr<uint8_t>(), size}, staged};
}

at::Tensor to_device(const PixelBuffer& pixels, at::IntArrayRef shape, c10::Device device) {
  const auto* staged = std::any_cast<at::Tensor>(&pixels.owner);
  if (staged == nullptr) return view_of(pixels.bytes).view(shape).to(device);
  const at::Tensor used = staged->narrow(0, 0, std::ssize(pixels.bytes)).view(shape);
  const std::optional<c10::Stream>& side = route_to(device).side_stream;
  if (!side) return send(used, device);

  at::Tensor sent;
  c10::Event arrival(device.type());
  {
    const c10::StreamGuard on_the_side(*side);
    sent = send(used, device);
    arrival.record(*side);
  }
  const c10::impl::VirtualGuardImpl streams(device.type());
  const c10::Stream main = streams.getStream(device);
  arrival.block(main);
  streams.recordDataPtrOnStream(sent.storage().data_ptr(), main);  // Or the next batch could overwrite this one.
  return sent;
}

at::Tensor images_on(const Batch& batch, c10::Device device) {
  at::Tensor bytes =
      to_device(batch.pixels, {batch.size(), batch.image_size.height, batch.image_size.width, 3}, device);
  std::vector<float> values;
  for (const std::vector<Erasure>& erasures : batch.erasures) {
    for (const Erasure& erasure : erasures) values.insert(values.end(), erasure.values.begin(), erasure.values.end());
  }
  if (values.empty()) return bytes;
  const at::Tensor images = bytes.to(at::kFloat);
  const at::Tensor sent = to_device(values, device);
  int64_t first = 0;
  for (int64_t i = 0; i < std::ssize(batch.erasures); ++i) {
    for (const auto& [box, own] : batch.erasures[i]) {
      const at::Tensor place = images[i].narrow(0, box.top, box.height).narrow(1, box.left, box.width);
      place.copy_(sent.narrow(0, first, std::ssize(own)).view(place.sizes()));
      first += std::ssize(own);
    }
  }
  return images;
}

}  // namespace diptych
