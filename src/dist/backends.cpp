#include "dist/backends.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/error.h"

namespace diptych {
namespace {

std::vector<BackendMaker>& makers() {
  static std::vector<BackendMaker> all;
  return all;
}

}  // namespace

void add_backend_maker(BackendMaker maker) { makers().push_back(std::move(maker)); }

std::shared_ptr<c10d::Backend> make_backend(const BackendRequest& request) {
  const auto silence = silence_output();
  for (const BackendMaker& maker : makers()) {
    if (auto backend = maker(request)) return backend;
  }
  fail("this program has no ", request.name.empty() ? "backend" : request.name, " for ranks on ", request.device,
       ". `python -m diptych` has all of PyTorch's.");
}

}  // namespace diptych
