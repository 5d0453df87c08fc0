#include "bench/suite.h"

#include <unistd.h>

#include <csignal>

#include "base/log.h"
#include "base/signals.h"
#include "bench/reports.h"
#include "bench/result.h"
#include "bench/spec.h"
#include "io/outputs.h"

namespace diptych::bench {
namespace {

// Not made yet, so that a faulty file leaves nothing behind.
fs::path log_folder(const SuiteOptions& options) {
  if (!options.log_dir.empty()) return fs::absolute(options.log_dir);
  const std::string wanted = log::timestamp("log_%Y_%m_%d-%H_%M_%S");
  fs::path folder = wanted;
  for (int number = 2; fs::exists(folder); ++number) folder = concat(wanted, '-', number);
  return fs::absolute(folder);
}

Surroundings surroundings_of(const SuiteOptions& options) {
  Surroundings surroundings{.program = options.program, .log_dir = log_folder(options)};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string text = *variable;
    const size_t sign = text.find('=');
    if (sign != std::string::npos) surroundings.environment.emplace(text.substr(0, sign), text.substr(sign + 1));
  }
  return surroundings;
}

// The commands are in groups of their own, so neither Ctrl-C nor a closed terminal reaches them.
void outlive_signals() {
  handle_stop_signals();
  defer_stop_signals();
  for (const int number : {SIGHUP, SIGQUIT}) {
    if (std::signal(number, [](int /*signal*/) { std::raise(SIGTERM); }) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

struct Report {
  const char* name;
  std::string (*text)(std::span<const Result>);
  const char* mark;  // What it holds once it has any result.
};

constexpr std::array<Report, 4> kReports{{{"benchmark_results.json", as_json, "\"variant_name\""},
                                          {"benchmark_results.csv", as_csv, R"("benchmark name","Variant name")"},
                                          {"benchmark_results.xml", as_junit, "<testsuite name=\"benchmarks\""},
                                          {"speed_report.md", as_markdown, "## Speed report\n"}}};

void check_reports_replaceable(const fs::path& folder) {
  for (const Report& report : kReports) {
    check_replaceable(folder / report.name, "a report of earlier benchmarks", "--log-dir", [&](std::string_view text) {
      return text == report.text({}) || text.find(report.mark) != std::string_view::npos;
    });
  }
}

void write_reports(const fs::path& folder, std::span<const Result> results) {
  for (const Report& report : kReports) write_file_atomically(folder / report.name, report.text(results));
}

}  // namespace

void list_suite(std::ostream& out, const SuiteOptions& options) {
  const std::vector<Benchmark> all = read_specs(options.specs, surroundings_of(options));
  for (const Benchmark& benchmark : choose(all, options.names, /*with_convergence=*/true)) {
    out << printable(benchmark.name) << (benchmark.description.empty() ? "" : "  ") << printable(benchmark.description)
        << '\n';
  }
}

void run_suite(std::ostream& out, const SuiteOptions& options) {
  const Surroundings surroundings = surroundings_of(options);
  std::vector<Benchmark> chosen =
      choose(read_specs(options.specs, surroundings), options.names, options.with_convergence);
  for (Benchmark& benchmark : chosen) {
    benchmark.timeout = std::min(benchmark.timeout, options.timeout.value_or(INFINITY));
    benchmark.repeats = options.repeats.value_or(benchmark.repeats);
    if (!benchmark.unset.empty()) log::warning(benchmark.name, " will fail, unless you set ", join(benchmark.unset));
  }
  check_reports_replaceable(surroundings.log_dir);
  make_directories(surroundings.log_dir);
  write_reports(surroundings.log_dir, {});
  outlive_signals();

  std::vector<Result> results;
  Words failed;
  for (const Benchmark& benchmark : chosen) {
    log::info("Running ", benchmark.name, ", ", results.size() + 1, " of ", chosen.size());
    results.push_back(run_benchmark(benchmark));
    if (!results.back().failure.empty()) failed.push_back(benchmark.name);
    write_reports(surroundings.log_dir, results);
    out << as_table(results.back()) << '\n' << std::flush;
    if (stop_signal() != 0) throw Exit(128 + stop_signal());
  }
  log::info("The logs and reports are in ", surroundings.log_dir.string());
  if (!failed.empty()) fail(failed.size(), " of ", chosen.size(), " benchmarks failed: ", join_some(failed, 6));
  out << chosen.size() << " passed\n";
}

}  // namespace diptych::bench
