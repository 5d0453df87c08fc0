#include <fstream>
#include <iostream>

#include "bench/suite.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "io/file.h"

namespace diptych::cli {
namespace {

// The words that start this program again. From Python, whose executable this process then is, they are several.
Words own_program() {
  const fs::path executable = fs::read_symlink("/proc/self/exe");
  if (!executable.filename().string().starts_with("python")) return {executable};
  std::string python;  // As it was called, since a virtual environment's is a link.
  std::getline(std::ifstream("/proc/self/cmdline"), python, '\0');
  return {python.find('/') == std::string::npos ? python : fs::absolute(python).string(), "-m", "diptych"};
}

}  // namespace

void run_bench(std::span<const std::string> arguments) {
  bench::SuiteOptions options{.specs = {"benchmarks.yml"}, .program = own_program()};
  bool list = false;
  Flags flags("bench", "Runs the benchmarks of a YAML file, and compares each with its baselines.",
              "diptych bench --spec benchmarks.yml --benchmark train --log-dir results");
  flags.section("Benchmarks");
  flags.add_list("--spec", options.specs, "The files; by default benchmarks.yml");
  flags.add_list("--benchmark", options.names, "Run only these entries or variants, in this order");
  flags.add_switch("--include-convergence", options.with_convergence, "Also run entries with _conv in their names");
  flags.add_switch("--list", list, "Check the files and print the benchmarks' names, but run nothing");
  flags.section("Execution");
  flags.add("--repeats", options.repeats, "The rounds of every benchmark, in place of its own", kPositiveCount);
  flags.add("--timeout", options.timeout, "The most seconds that a command may run, unless its entry allows fewer",
            {1e-3, 1e15});
  flags.add("--log-dir", options.log_dir, "The folder for logs and reports; by default a new log_DATE-TIME");
  if (flags.parse(arguments)) (list ? bench::list_suite : bench::run_suite)(std::cout, options);
}

}  // namespace diptych::cli
