#include "device/cuda/context.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAStream.h>

#include "base/strings.h"

namespace diptych::cuda {

void* current_stream(c10::Device device) { return c10::cuda::getCurrentCUDAStream(device.index()).stream(); }

bool is_ampere_or_newer(c10::Device device) { return at::cuda::getDeviceProperties(device.index())->major >= 8; }

std::string describe_device(c10::Device device) {
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(device.index());
  return concat(std::string(gpu.name), ", sm_", gpu.major, gpu.minor, ", ", gpu.totalGlobalMem >> 30, " GiB");
}

}  // namespace diptych::cuda
