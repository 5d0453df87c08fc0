#pragma once

#include <chrono>
#include <string>
#include <vector>

// Most builds of LibTorch have Gloo compiled in and ship none of its headers, which ProcessGroupGloo.hpp includes. The
// build then supplies this in their place. It is only what that header names; nothing here is ever made or called.
// NOLINTBEGIN(readability-identifier-naming)
namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

namespace transport {
class Device;
class UnboundBuffer {};
}  // namespace transport

namespace rendezvous {
class Store {
 public:
  virtual ~Store();
  virtual void set(const std::string& key, const std::vector<char>& value) = 0;
  virtual std::vector<char> get(const std::string& key) = 0;
  virtual void wait(const std::vector<std::string>& keys) = 0;
  virtual void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& timeout) = 0;
};
}  // namespace rendezvous

}  // namespace gloo
// NOLINTEND(readability-identifier-naming)
