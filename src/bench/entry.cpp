#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/fields.h"
#include "bench/spec.h"

namespace diptych::bench {
namespace {

constexpr int64_t kRepeatsToCompare = 3;

// The last three do nothing in Graphcore's runner either, outside its own cluster.
const std::initializer_list<std::string_view> kKeys{
    "cmd",     "description", "parameters", "env",       "location",        "reference_directory",
    "timeout", "data",        "derived",    "output",    "label",           "baseline",
    "repeats", "warmup",      "min_ratio",  "compare",   "lower_is_better", "setup",
    "check",   "turns",       "peak",       "generated", "synthetic",       "requirements_path"};

constexpr std::array<std::pair<const char*, const char*>, 3> kRefusedKeys{{
    {"requirements_file", "nothing is installed for you. Do that in `setup`."},
    {"notebook", "notebooks are not run. Give a `cmd` that runs it."},
    {"allow_wandb", "commands are run as they are written, with any W&B flags. Remove this key."},
}};

// Names become folders, and must stay inside the log folder.
std::string folder_name(std::string name) {
  const auto is_odd = [](unsigned char c) { return c < 128 && std::isalnum(c) == 0 && c != '-' && c != '.'; };
  std::ranges::replace_if(name, is_odd, '_');
  return name.empty() || name[0] == '.' ? '_' + name : name;
}

bool runs_diptych(const Words& words) {
  return std::ranges::any_of(words, [](const std::string& word) { return fs::path(word).filename() == "diptych"; });
}

// Graphcore's runner takes the throughput under `mpirun --np N` for that of one rank. diptych's is that of all.
int64_t ranks_to_multiply_by(const Words& words) {
  const auto is_mpirun = [](const std::string& word) { return fs::path(word).filename() == "mpirun"; };
  const auto flag = std::find(std::ranges::find_if(words, is_mpirun), words.end(), "--np");
  return words.end() - flag < 2 || runs_diptych(words) ? 1 : parse_int(flag[1]).value_or(1);
}

class EntryReader {
 public:
  EntryReader(Benchmark& benchmark, const Json& entry, const Surroundings& surroundings)
      : benchmark_(benchmark),
        program_(surroundings.program),
        logs_(surroundings.log_dir / folder_name(benchmark.name)),
        expander_(benchmark.parameters, surroundings.environment),
        fields_(entry, kKeys, expander_) {
    expander_.set("DIPTYCH", join(program_, " "));
    expander_.set("BENCH_LOG_DIR", surroundings.log_dir);
    expander_.set("BENCH_ENTRY_DIR", logs_);
  }

  void read(const fs::path& folder) {
    read_place(folder);
    read_commands();
    read_rounds();
    read_metrics();
    read_comparison();
    read_columns();
    benchmark_.unset = expander_.unset();
    // After that, since a description may well name a variable, or a price.
    fields_.read("description", [&](const Json& value) { benchmark_.description = title(text_of(value)); });
  }

 private:
  std::string title(const std::string& description) try {
    return expander_.text(trim(description.substr(0, description.find('\n'))));
  } catch (const Error&) {
    return description.substr(0, description.find('\n'));
  }

  void read_place(const fs::path& folder) {
    fields_.read("env", [&](const Json& env) {
      for_each_key(env, [&](const std::string& name, const Json& value) {
        if (name.empty() || name.find('=') != std::string::npos) fail("that cannot be the name of a variable");
        expander_.set(name, value.is_null() ? "" : expander_.text(text_of(value)));
      });
    });
    benchmark_.environment = expander_.variables();
    benchmark_.location =
        folder / fields_.text(fields_.has("location") ? "location" : "reference_directory").value_or("");
    benchmark_.timeout = fields_.positive("timeout").value_or(INFINITY);
  }

  Command command(const std::string& name, const Json& line, const fs::path& logs) {
    if (!folders_.insert(logs).second) fail("its logs would share the folder ", logs.filename().string());
    Words words;
    for (const std::string& word : expander_.words(text_of(line))) {
      // From Python, the program is several words.
      const Words parts = word == join(program_, " ") ? program_ : Words{word};
      words.insert(words.end(), parts.begin(), parts.end());
    }
    if (words.empty()) fail("it is empty");
    return {name, words, logs, fields_.has("turns") ? 1 : ranks_to_multiply_by(words)};
  }

  void read_commands() {
    std::vector<Command>& contenders = benchmark_.contenders;
    fields_.require("cmd");
    fields_.read("cmd", [&](const Json& line) { contenders.push_back(command("cmd", line, logs_)); });
    contenders[0].name = fields_.text("label").value_or(runs_diptych(contenders[0].words) ? "diptych" : "cmd");
    fields_.read("setup", [&](const Json& line) { benchmark_.setup = command("setup", line, logs_ / "setup"); });
    fields_.read("check", [&](const Json& line) { benchmark_.check = command("check", line, logs_ / "check"); });
    fields_.read("peak", [&](const Json& line) { benchmark_.peak = command("peak", line, logs_ / "peak"); });
    const auto add_baseline = [&](const std::string& key, const Json& line) {
      const std::string name = expander_.text(key);
      if (name == contenders[0].name) fail("that is the label of `cmd` too");
      contenders.push_back(command(name, line, logs_ / folder_name(name)));
    };
    fields_.read("baseline", [&](const Json& value) {
      value.is_object() ? for_each_key(value, add_baseline) : add_baseline("baseline", value);
    });
  }

  void read_rounds() {
    fields_.read("turns", [&](const Json& map) {
      const Fields turns(map, {"until", "items", "steps"}, expander_);
      turns.require("until");
      turns.read("until", [&](const Json& value) {
        const Pattern until(text_of(value));
        if (!turns.has("items") && until.groups() != 1) fail("give it one group for a step's items, or give `items`");
        benchmark_.turns = Turns{until};
      });
      if (!benchmark_.turns) return;
      benchmark_.turns->items = turns.positive("items");
      benchmark_.turns->steps = turns.count("steps", 1).value_or(1);
    });
    if (benchmark_.peak && !benchmark_.turns) fail("`peak` needs `turns`");
    const int64_t least_warmup = benchmark_.turns ? 1 : 0;  // The first turn includes the start.
    benchmark_.warmup = fields_.count("warmup", least_warmup).value_or(least_warmup);
    if (benchmark_.check && benchmark_.warmup == 0) fail("`check` runs after the warm-up, so give `warmup: 1`");
    const bool compares = benchmark_.turns || benchmark_.contenders.size() > 1;
    benchmark_.repeats = fields_.count("repeats", 1).value_or(compares ? kRepeatsToCompare : 1);
  }

  bool has_metric(const std::string& name) const { return std::ranges::find(metrics_, name) != metrics_.end(); }

  void require_metric(const std::string& name) const {
    if (!has_metric(name)) fail("there is no metric '", name, "' (found: ", join(metrics_), ")");
  }

  void add_metric(const std::string& name) {
    if (benchmark_.turns && name == kThroughput) {
      fail("with `turns` the runner measures this, since a command's own clock runs on while it is frozen");
    }
    if (has_metric(name)) fail("there is a metric of that name already");
    metrics_.push_back(name);
  }

  void read_datum(const std::string& name, const Json& map) {
    const Fields datum(map, {"regexp", "skip", "reduction_type"}, expander_);
    datum.require("regexp");
    Metric metric{name, Pattern(in_context("regexp", [&] { return text_of(map["regexp"]); }))};
    if (metric.pattern.groups() != 1) fail("its regexp has ", metric.pattern.groups(), " groups, and must have one");
    metric.skip = datum.count("skip", 0).value_or(0);
    datum.read("reduction_type",
               [&](const Json& type) { metric.reduction = from_name(kReductionNames, text_of(type)); });
    add_metric(name);
    benchmark_.data.push_back(std::move(metric));
  }

  void read_derived(const std::string& name, const Json& map) {
    const Fields derived(map, {"expr"}, expander_);
    derived.require("expr");
    const std::string arithmetic = derived.text("expr").value_or("");
    if (expander_.unset().empty()) {
      calculate(arithmetic, [&](const std::string& slot) { return require_metric(slot), 1.0; });
    }
    add_metric(name);
    benchmark_.derived.push_back({name, arithmetic});
  }

  void read_metrics() {
    if (benchmark_.turns) metrics_ = {kThroughput, kPeakMemory};
    fields_.read("data",
                 [&](const Json& data) { for_each_key(data, std::bind_front(&EntryReader::read_datum, this)); });
    if (!benchmark_.turns && !has_metric(kSeconds)) metrics_.emplace_back(kSeconds);
    fields_.read("derived", [&](const Json& derived) {
      for_each_key(derived, std::bind_front(&EntryReader::read_derived, this));
    });
  }

  void read_comparison() {
    for (const char* key : {"compare", "lower_is_better", "min_ratio"}) {
      if (fields_.has(key) && benchmark_.contenders.size() == 1) fail("`", key, "` needs a `baseline`");
      if (fields_.has(key) && benchmark_.turns && key != std::string_view("min_ratio")) {
        fail("`", key, "` cannot go with `turns`, which compare the throughput");
      }
    }
    const char* time = has_metric("latency") ? "latency" : kSeconds;
    const std::string compared = fields_.text("compare").value_or(has_metric(kThroughput) ? kThroughput : time);
    in_context("compare", [&] { require_metric(compared); });
    benchmark_.compared = compared;
    benchmark_.lower_is_better = fields_.truth("lower_is_better").value_or(compared == time || compared == kSeconds);
    benchmark_.min_ratio = fields_.positive("min_ratio");
  }

  void read_columns() {
    fields_.read("output", [&](const Json& rows) {
      for (const Json& row : rows) {
        const Words pair = texts_of(row);
        if (pair.size() != 2) fail("each row is [heading, metric]");
        require_metric(pair[1]);
        benchmark_.columns.push_back({pair[0], pair[1]});
      }
    });
    if (!benchmark_.columns.empty()) return;
    for (const std::string& name : metrics_) benchmark_.columns.push_back({name, name});
  }

  Benchmark& benchmark_;
  const Words& program_;
  fs::path logs_;
  Expander expander_;
  Fields fields_;
  Words metrics_;
  std::set<fs::path> folders_;
};

}  // namespace

Benchmark read_entry(const std::string& name, const Json& entry, const Variables& parameters, const fs::path& folder,
                     const Surroundings& surroundings) {
  for (const auto& [key, reason] : kRefusedKeys) {
    if (entry.contains(key)) fail(key, ": ", reason);
  }
  Benchmark benchmark{.entry = name, .name = name, .parameters = parameters};
  for (const auto& [key, value] : parameters) benchmark.name += concat('_', key, '_', value);
  EntryReader(benchmark, entry, surroundings).read(folder);
  return benchmark;
}

}  // namespace diptych::bench
