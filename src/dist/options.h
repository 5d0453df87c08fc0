#pragma once

#include <cstdint>
#include <string>

namespace diptych {

struct LaunchOptions {
  int64_t nproc = 1;    // Ranks to start in this process's place.
  std::string url;      // Empty, or "env://", leaves it to the environment.
  std::string backend;  // For tensors on accelerators. Empty for the device's usual one.
  double stall_seconds = 600;
  double most_rendezvous_seconds = 1e6;
};

}  // namespace diptych
