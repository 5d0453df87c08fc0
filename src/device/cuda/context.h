#pragma once

#include <c10/core/Device.h>

#include <string>

// The little that needs CUDA's own headers. The folders named cuda are built only with DIPTYCH_CUDA.
namespace diptych::cuda {

void* current_stream(c10::Device device);  // A cudaStream_t.
bool is_ampere_or_newer(c10::Device device);
std::string describe_device(c10::Device device);

}  // namespace diptych::cuda
