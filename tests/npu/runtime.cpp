#include "npu/runtime.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <cstring>
#include <mutex>

namespace pretend_npu {
namespace {

constexpr c10::DeviceType kType = c10::kPrivateUse1;

std::recursive_mutex mutex;
std::map<std::string, int64_t> events;
std::map<const char*, size_t, std::greater<>> pinned_blocks;
std::vector<std::function<void()>> side_work;
thread_local c10::DeviceIndex current_device = 0;
thread_local c10::StreamId current_stream = 0;

class Allocator : public c10::Allocator {
 public:
  explicit Allocator(bool pinned) : pinned_(pinned) {}

  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(size + 1);
    std::memset(data, 0xFF, size);  // NaN, for whoever reads what was never written.
    if (!pinned_) return {data, data, c10::free_cpu, {kType, current_device}};
    const std::scoped_lock lock(mutex);
    pinned_blocks[static_cast<const char*>(data)] = size;
    return {data, data, free_pinned, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }

 private:
  static void free_pinned(void* data) {
    const std::scoped_lock lock(mutex);
    pinned_blocks.erase(static_cast<const char*>(data));
    c10::free_cpu(data);
  }

  bool pinned_;
};

void finish_side_work() {
  const std::scoped_lock lock(mutex);
  for (const auto& work : std::exchange(side_work, {})) work();
}

void wait(const char* what) {
  count(std::string("wait: ") + what);
  finish_side_work();
}

// An event is null, or else marks the work of the side stream.
struct Guard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  c10::Device getDevice() const override { return {kType, current_device}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override { current_device = device.index(); }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() >= 0 && device.index() < kDevices, "there is no ", device);
    uncheckedSetDevice(device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, current_stream);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return c10::Stream(c10::Stream::DEFAULT, device); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, 1);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream(c10::Stream::UNSAFE, stream.device(), std::exchange(current_stream, stream.id()));
  }
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    *event = stream.id() == 0 ? nullptr : &side_work;
  }
  void block(void* event, const c10::Stream& /*stream*/) const override {
    if (event != nullptr) finish_side_work();
  }
  void recordDataPtrOnStream(const c10::DataPtr& /*data*/, const c10::Stream& /*stream*/) const override {
    count("memory shared between streams");
  }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { wait("stream"); }
  void synchronizeEvent(void* /*event*/) const override { wait("event"); }
  void synchronizeDevice(c10::DeviceIndex /*device*/) const override { wait("device"); }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* const pinned = new Allocator(true);
    return pinned;
  }
};

at::Tensor relabelled(const at::Tensor& tensor, c10::Device device) {
  const c10::Storage& memory = tensor.storage();
  c10::DataPtr shared =
      c10::InefficientStdFunctionContext::makeDataPtr(memory.mutable_data(), [memory](void* /*data*/) {}, device);
  const c10::Storage storage(c10::Storage::use_byte_size_t(), memory.nbytes(), std::move(shared));
  const c10::DispatchKeySet keys(device.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1);
  at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage), keys, tensor.dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return result;
}

}  // namespace

void start() {
  c10::SetAllocator(kType, allocator());
  c10::impl::DeviceGuardImplRegistrar(kType, new Guard());  // NOLINT(bugprone-unused-raii): it only registers.
  at::RegisterPrivateUse1HooksInterface(new Hooks());
}

void count(const std::string& event) {
  const std::scoped_lock lock(mutex);
  ++events[event];
}

std::map<std::string, int64_t> counts() {
  const std::scoped_lock lock(mutex);
  return events;
}

c10::Allocator* allocator() {
  static auto* const memory = new Allocator(false);
  return memory;
}

bool is_pinned(const void* data) {
  const std::scoped_lock lock(mutex);
  const auto block = pinned_blocks.lower_bound(static_cast<const char*>(data));
  return block != pinned_blocks.end() && data <= block->first + block->second;
}

void queue(c10::Device device, std::function<void()> work) {
  count("work on " + device.str());
  if (current_stream == 0) {
    work();
    return;
  }
  count("work on the side stream");
  const std::scoped_lock lock(mutex);
  side_work.push_back(std::move(work));
}

at::Tensor on_host(const at::Tensor& tensor) { return tensor.is_cpu() ? tensor : relabelled(tensor, c10::kCPU); }

at::Tensor on_device(const at::Tensor& tensor, c10::Device device) {
  TORCH_CHECK(tensor.scalar_type() != at::kDouble, "the npu has no fp64");
  return relabelled(tensor, device);
}

}  // namespace pretend_npu
