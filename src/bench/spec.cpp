#include "bench/spec.h"

#include <nlohmann/json.hpp>

#include "bench/fields.h"
#include "formats/yaml.h"
#include "io/text_file.h"

namespace diptych::bench {
namespace {

constexpr size_t kMostVariants = 10'000;

// The first row has the names.
std::vector<Variables> variants_of_rows(const Json& rows) {
  if (rows.size() < 2) fail("it needs a row of names, and then a row for each variant");
  const Words names = texts_of(rows[0]);
  std::vector<Variables> variants;
  for (size_t row = 1; row < rows.size(); ++row) {
    const Words values = texts_of(rows[row]);
    if (values.size() != names.size()) fail("[", join(values), "] does not fit the names [", join(names), "]");
    Variables& variant = variants.emplace_back();
    for (size_t i = 0; i < names.size(); ++i) {
      if (!variant.emplace(names[i], values[i]).second) fail("'", names[i], "' is named twice");
    }
  }
  return variants;
}

std::vector<Variables> all_combinations(const Json& map) {
  std::vector<Variables> variants(1);
  for_each_key(map, [&](const std::string& name, const Json& given) {
    Words values = given.is_array() ? texts_of(given) : Words();
    if (!given.is_array()) {
      for (const std::string_view value : split(text_of(given), ",")) values.emplace_back(trim(value));
    }
    if (values.empty()) fail("it has no values");
    if (variants.size() * values.size() > kMostVariants) fail("that makes more than ", kMostVariants, " variants");
    for (Variables& variant : std::exchange(variants, {})) {
      for (const std::string& value : values) {
        variant[name] = value;
        variants.push_back(variant);
      }
    }
  });
  return variants;
}

std::vector<Variables> variants_of(const Json& entry) {
  if (!entry.contains("parameters") || entry["parameters"].is_null()) return std::vector<Variables>(1);
  const Json& given = entry["parameters"];
  return in_context("parameters", [&] { return given.is_array() ? variants_of_rows(given) : all_combinations(given); });
}

}  // namespace

std::vector<Benchmark> read_specs(const Words& files, const Surroundings& surroundings) {
  std::vector<Benchmark> all;
  std::set<fs::path> folders;
  for (const std::string& file : files) {
    const std::string text = read_text_file(file);
    const auto add_entry = [&](const std::string& name, const Json& entry) {
      if (name.find("options") != std::string::npos) return;  // These are only there to be merged.
      for (const Variables& parameters : variants_of(entry)) {
        all.push_back(read_entry(name, entry, parameters, fs::absolute(file).parent_path(), surroundings));
        const fs::path& logs = all.back().contenders[0].logs;
        if (!folders.insert(logs).second) fail("two benchmarks would be logged as ", logs.filename().string());
      }
    };
    in_context(file, [&] { for_each_key(parse_yaml(text), add_entry); });
  }
  return all;
}

std::vector<Benchmark> choose(const std::vector<Benchmark>& all, const Words& names, bool with_convergence) {
  std::vector<Benchmark> chosen;
  Words known;
  for (const Benchmark& benchmark : all) {
    const bool converges = benchmark.entry.find("_conv") != std::string::npos;
    if (names.empty() && (with_convergence || !converges)) chosen.push_back(benchmark);
    if (known.empty() || known.back() != benchmark.entry) known.push_back(benchmark.entry);
  }
  std::set<std::string> taken;
  for (const std::string& name : names) {
    const auto is_named = [&](const Benchmark& benchmark) { return benchmark.entry == name || benchmark.name == name; };
    if (std::ranges::none_of(all, is_named)) {
      fail_usage("there is no benchmark '", name, "' (found: ", join_some(known, 12), "). See --list.");
    }
    for (const Benchmark& benchmark : all) {
      if (is_named(benchmark) && taken.insert(benchmark.name).second) chosen.push_back(benchmark);
    }
  }
  if (all.empty()) fail("there is nothing to run: an entry with 'options' in its name is only for merging");
  if (chosen.empty()) fail_usage("every benchmark has _conv in its name. Name one, or give --include-convergence.");
  return chosen;
}

}  // namespace diptych::bench
