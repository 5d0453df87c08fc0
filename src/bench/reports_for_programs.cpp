#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/secrets.h"
#include "bench/reports.h"

namespace diptych::bench {
namespace {

// metric -> reduction -> value, as Graphcore's runner nests them.
Json medians_of(const Benchmark& benchmark, const Scores& scores) {
  Json medians = Json::object();
  for (const auto& [name, values] : scores.rounds) {
    const auto read = std::ranges::find(benchmark.data, name, &Metric::name);
    const Reduction reduction = read == benchmark.data.end() ? Reduction::kValue : read->reduction;
    medians[name][std::string(to_name(kReductionNames, reduction))] = spread_of(values).median;
  }
  return medians;
}

Json json_of_contender(const Result& result, size_t index) {
  const Command& command = result.benchmark->contenders[index];
  const Scores scores = result.scores.empty() ? Scores() : result.scores[index];
  Words words = command.words;
  for (std::string& word : words) word = shown_address(word);
  return {{"label", command.name},
          {"command", quote(words)},
          {"results", medians_of(*result.benchmark, scores)},
          {"rounds", scores.rounds}};
}

Json json_of(const Result& result) {
  const Benchmark& benchmark = *result.benchmark;
  Json record{{"benchmark_name", benchmark.entry},
              {"variant_name", benchmark.name},
              {"params", benchmark.parameters},
              {"passed", result.failure.empty()},
              {"failure", result.failure.empty() ? Json() : Json(result.failure)},
              {"test_duration", result.seconds}};
  record.update(json_of_contender(result, 0));
  for (size_t i = 1; i < benchmark.contenders.size(); ++i) record["baselines"].push_back(json_of_contender(result, i));
  if (result.speed) {
    const auto& [baseline, ratio] = *result.speed;
    record["relative_speed"] = {{"baseline", baseline},
                                {"metric", benchmark.compared},
                                {"median", ratio.median},
                                {"min", ratio.least},
                                {"max", ratio.most}};
  }
  if (result.share) record["share_of_peak"] = result.share->used / result.share->peak;
  if (!result.notes.empty()) record["notes"] = result.notes;
  return record;
}

std::string csv_text(std::string_view text) {
  return concat('"', replace_all(as_no_formula(printable(text)), "\"", "\"\""), '"');
}

std::string csv_row(const Result& result, size_t index, const std::set<std::string>& metrics) {
  const Benchmark& benchmark = *result.benchmark;
  Words cells{csv_text(benchmark.entry), csv_text(benchmark.name), csv_text(benchmark.contenders[index].name)};
  for (const std::string& metric : metrics) {
    const bool has = !result.scores.empty() && result.scores[index].rounds.contains(metric);
    cells.push_back(has ? python_repr(spread_of(result.scores[index].rounds.at(metric)).median) : "");
  }
  cells.push_back(index == 0 && result.speed ? python_repr(result.speed->ratio.median) : "");
  cells.push_back(csv_text(result.failure.empty() ? "passed" : "failed"));
  cells.push_back(csv_text(result.failure));
  return join(cells, ",") + "\r\n";
}

std::string xml_text(std::string_view text) {
  std::string escaped = replace_all(printable(text), "&", "&amp;");
  return replace_all(replace_all(replace_all(escaped, "<", "&lt;"), ">", "&gt;"), "\"", "&quot;");
}

std::string junit_case(const Result& result) {
  std::string text = concat("    <testcase classname=\"", xml_text(result.benchmark->entry), "\" name=\"",
                            xml_text(result.benchmark->name), string_printf("\" time=\"%.3f\">\n", result.seconds));
  if (!result.failure.empty()) text += concat("      <failure message=\"", xml_text(result.failure), "\"/>\n");
  text += "      <system-out>";
  const std::string table = as_table(result);
  for (const std::string_view line : split_lines(table)) text += xml_text(line) + '\n';
  return text + "</system-out>\n    </testcase>\n";
}

}  // namespace

std::string as_json(std::span<const Result> results) {
  Json by_entry = Json::object();
  for (const Result& result : results) by_entry[result.benchmark->entry].push_back(json_of(result));
  return by_entry.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string as_csv(std::span<const Result> results) {
  std::set<std::string> metrics;
  for (const Result& result : results) {
    if (result.scores.empty()) continue;
    for (const auto& [name, values] : result.scores[0].rounds) metrics.insert(name);
  }
  std::string text = R"("benchmark name","Variant name","label",)";
  for (const std::string& metric : metrics) text += csv_text(metric) + ',';
  text += "\"relative speed\",\"result\",\"failure\"\r\n";
  for (const Result& result : results) {
    for (size_t i = 0; i < result.benchmark->contenders.size(); ++i) text += csv_row(result, i, metrics);
  }
  return text;
}

std::string as_junit(std::span<const Result> results) {
  const auto failures = std::ranges::count_if(results, [](const Result& result) { return !result.failure.empty(); });
  std::string text =
      concat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"benchmarks\" tests=\"",
             results.size(), "\" failures=\"", failures, "\">\n");
  for (const Result& result : results) text += junit_case(result);
  return text + "  </testsuite>\n</testsuites>\n";
}

}  // namespace diptych::bench
