#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace diptych::bench {

struct SuiteOptions {
  std::vector<std::string> specs;
  std::vector<std::string> names;
  bool with_convergence = false;
  std::string log_dir;
  std::optional<double> timeout;
  std::optional<int64_t> repeats;
  std::vector<std::string> program;  // Starts diptych.
};

// Prints the name and description of each benchmark.
void list_suite(std::ostream& out, const SuiteOptions& options);

// Prints each result as it comes, and keeps the reports in the log folder up to date. Fails at the end if any has
// failed.
void run_suite(std::ostream& out, const SuiteOptions& options);

}  // namespace diptych::bench
