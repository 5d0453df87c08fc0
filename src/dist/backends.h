#pragma once

#include <c10/core/Device.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/intrusive_ptr.h>

#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

// Where the collectives of accelerators come from: NCCL in a CUDA build, and any that PyTorch knows under Python.
namespace diptych {

struct BackendRequest {
  std::string name;  // Empty for the device's usual one.
  c10::Device device;
  c10::intrusive_ptr<c10d::Store> store;
  int64_t rank, ranks;
  double timeout_seconds;  // The backend ends the process if a collective takes longer.
  std::vector<std::vector<int64_t>>
      groups;  // If the job's ranks are being split: all the parts, one of them this rank's.
};

// Gives null for a request that is not its own.
using BackendMaker = std::function<std::shared_ptr<c10d::Backend>(const BackendRequest&)>;

// Makers are asked in the order in which they came.
void add_backend_maker(BackendMaker maker);
std::shared_ptr<c10d::Backend> make_backend(const BackendRequest& request);

// Until the result goes. Backends announce themselves on standard output, which is for results.
inline auto silence_output() {
  return c10::make_scope_exit([output = std::cout.rdbuf(nullptr)] { std::cout.rdbuf(output); });
}

}  // namespace diptych
