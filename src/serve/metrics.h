#pragma once

#include <array>
#include <map>
#include <string>

#include "serve/batcher.h"

namespace diptych::serve {

// What `/metrics` gives, in Prometheus's text format. For one thread.
class Metrics {
 public:
  void observe(const std::string& route, int status, double seconds);
  std::string text(const Batcher::Counts& model, int64_t indexed) const;

 private:
  static constexpr std::array kBounds{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0};

  struct Route {
    std::map<int, int64_t> by_status;
    std::array<int64_t, kBounds.size()> within{};
    int64_t count = 0;
    double seconds = 0;
  };
  std::map<std::string, Route> routes_;
};

}  // namespace diptych::serve
