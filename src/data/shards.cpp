#include "data/shards.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "base/error.h"
#include "base/json.h"
#include "data/shard_pattern.h"
#include "data/shard_window.h"

namespace diptych {
namespace {

// Decides the order that checkpoints resume; changing it needs a new checkpoint format version.
constexpr size_t kShardsPerWindow = 8;
// Looking for each of a great many shards would hold the start up on a network file system.
constexpr size_t kShardsCheckedAtStart = 10'000;

struct ShardSet {
  std::vector<std::string> addresses;
  std::vector<double> cumulative_weights;  // Empty unless resampled.
  Annotation annotation;

  std::vector<std::string> window(int64_t seed, int64_t epoch, int64_t index) const {
    std::vector<std::string> chosen;
    if (!cumulative_weights.empty()) {
      Random random(Draw::kShardChoice, {seed, epoch, index});
      while (chosen.size() < std::min(kShardsPerWindow, addresses.size())) {
        const auto found = std::ranges::upper_bound(cumulative_weights, random.uniform(0, cumulative_weights.back()));
        chosen.push_back(addresses.at(found - cumulative_weights.begin()));
      }
      return chosen;
    }
    // Each pass over the data deals a new permutation out to windows of nearly equal size.
    const auto windows = static_cast<int64_t>((addresses.size() + kShardsPerWindow - 1) / kShardsPerWindow);
    const auto order = Random(Draw::kShardOrder, {seed, epoch, index / windows}).permutation(addresses.size());
    for (int64_t i = index % windows; i < std::ssize(order); i += windows) chosen.push_back(addresses[order[i]]);
    return chosen;
  }
};

class OrderedShards : public SampleStream {
 public:
  OrderedShards(const ShardSet& shards, std::stop_token stop) : shards_(shards), stop_(std::move(stop)) {}

  std::optional<Sample> next() override {
    while (true) {
      if (std::optional<Sample> sample = reader_ ? reader_->next() : std::nullopt) return sample;
      if (opened_ == shards_.addresses.size()) return std::nullopt;
      reader_.emplace(shards_.addresses[opened_++], shards_.annotation, stop_);
    }
  }

 private:
  const ShardSet& shards_;
  std::stop_token stop_;
  size_t opened_ = 0;
  std::optional<ShardReader> reader_;
};

class ShuffledShards : public SampleStream {
 public:
  ShuffledShards(const ShardSet& shards, const Shuffle& shuffle, std::stop_token stop)
      : shards_(shards), shuffle_(shuffle), stop_(std::move(stop)), position_(shuffle.start) {}

  // A shard with no samples is an error, so a new window always has one.
  std::optional<Sample> next() override {
    while (true) {
      if (!window_) window_ = open_window();
      if (std::optional<Sample> sample = window_->next()) {
        ++position_.offset;
        return sample;
      }
      position_ = {.window = position_.window + 1, .offset = 0};
      window_.reset();
    }
  }

  Position position() const override { return position_; }

 private:
  std::unique_ptr<ShardWindow> open_window() const {
    auto window = std::make_unique<ShardWindow>(
        shards_.window(shuffle_.seed, shuffle_.epoch, position_.window), shards_.annotation,
        Random(Draw::kWindowOrder, {shuffle_.seed, shuffle_.epoch, position_.window}), stop_);
    for (int64_t given = 0; given < position_.offset && window->next();) ++given;
    return window;
  }

  const ShardSet& shards_;
  Shuffle shuffle_;
  std::stop_token stop_;
  Position position_;
  std::unique_ptr<ShardWindow> window_;
};

std::optional<int64_t> count_from_sizes_json(const std::vector<std::string>& addresses) {
  std::map<fs::path, nlohmann::json> tables;  // Sorted keys, for sets with a great many shards.
  int64_t total = 0;
  for (const std::string& address : addresses) {
    const std::optional<fs::path> path = local_path(address);
    if (!path) return std::nullopt;
    const fs::path table = path->parent_path() / "sizes.json";
    if (!tables.contains(table)) {
      if (!fs::exists(table)) return std::nullopt;
      tables[table] = in_context(table.string(), [&] { return parse_json(read_file(table)); });
    }
    const auto count = tables[table].find(path->filename().string());
    if (count == tables[table].end()) return std::nullopt;
    const int64_t samples = parse_int(count->is_string() ? count->get<std::string>() : count->dump()).value_or(-1);
    if (samples < 0) fail(table.string(), " gives ", path->filename().string(), " the count ", count->dump());
    total += samples;
  }
  return total;
}

std::optional<int64_t> count_from_len_file(const std::string& first_address) {
  const std::optional<fs::path> path = local_path(first_address);
  if (!path || !fs::exists(path->parent_path() / "__len__")) return std::nullopt;
  return parse_int(trim(read_file(path->parent_path() / "__len__")));
}

void check_files_exist(std::span<const std::string> addresses) {
  std::vector<std::string> missing;
  for (const std::string& address : addresses.first(std::min(addresses.size(), kShardsCheckedAtStart))) {
    const std::optional<fs::path> path = local_path(address);
    if (std::error_code ignored; path && !fs::exists(*path, ignored)) missing.push_back(address);
  }
  if (missing.empty()) return;
  const bool wildcard = missing[0].find('*') != std::string::npos;
  fail("cannot find the shard ", join_some(missing, 5),
       wildcard ? ". Name shards with braces, as in {000..127}.tar." : "");
}

class ShardSource : public Source {
 public:
  explicit ShardSource(ShardSet shards) : shards_(std::move(shards)) {}

  std::optional<int64_t> size() const override {
    const std::optional<int64_t> count = count_from_sizes_json(shards_.addresses);
    return count ? count : count_from_len_file(shards_.addresses[0]);
  }

  std::unique_ptr<SampleStream> in_order(const std::stop_token& stop) const override {
    return std::make_unique<OrderedShards>(shards_, stop);
  }

  std::unique_ptr<SampleStream> shuffled(const Shuffle& shuffle, const std::stop_token& stop) const override {
    return std::make_unique<ShuffledShards>(shards_, shuffle, stop);
  }

  bool converts_before_resize() const override { return true; }

 private:
  ShardSet shards_;
};

}  // namespace

std::unique_ptr<Source> open_shards(const std::string& pattern, const ShardOptions& options) {
  const std::vector<std::vector<std::string>> groups = expand_shard_pattern(pattern);
  const std::vector<double>& factors = options.upsampling_factors;
  if (!factors.empty() && !options.resampled) fail_usage("--train-data-upsampling-factors needs --dataset-resampled");
  if (!factors.empty() && factors.size() != groups.size()) {
    fail_usage("there are ", factors.size(), " upsampling factors for ", groups.size(), " '::'-separated sources");
  }
  ShardSet shards{.annotation = options.annotation};
  double weight = 0;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const std::string& address : groups[group]) {
      shards.addresses.push_back(address);
      weight += factors.empty() ? 1 : factors[group];
      if (options.resampled) shards.cumulative_weights.push_back(weight);
    }
  }
  if (weight <= 0) fail_usage("every upsampling factor is 0");
  check_files_exist(shards.addresses);
  return std::make_unique<ShardSource>(std::move(shards));
}

bool shards_are_local(const std::string& pattern) {
  return std::ranges::all_of(split(pattern, "::"), [](auto part) { return local_path(std::string(part)).has_value(); });
}

}  // namespace diptych
