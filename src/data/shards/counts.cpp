#include "data/shards/counts.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "data/shards/index_cache.h"
#include "data/shards/parquet_parser.h"
#include "io/digest.h"

namespace diptych {
namespace {

constexpr int64_t kCacheVersion = 1;
constexpr const char* kSizesFile = "sizes.json";
constexpr const char* kLengthFile = "__len__";

// Reading all the shards of a large set takes hours, so a listed count is checked on this much of it.
constexpr size_t kLeastShardsChecked = 3;
constexpr size_t kMostShardsChecked = 64;
constexpr int64_t kBytesChecked = int64_t{1} << 30;
constexpr double kToleranceOfAnEstimate = 0.1;

UnorderedJson read_sizes(const fs::path& file) {
  const MappedFile text = map_file(file);
  return in_context(file.string(), [&] { return parse_unordered_json(text.bytes); });
}

std::optional<int64_t> as_count(const UnorderedJson& entry) {
  const std::optional<int64_t> count = parse_int(entry.is_string() ? entry.get<std::string>() : entry.dump());
  return count >= 0 ? count : std::nullopt;
}

// Empty unless every shard has an entry.
std::vector<int64_t> counts_from_sizes_json(std::span<const std::string> addresses) {
  std::map<fs::path, UnorderedJson> tables;
  std::vector<int64_t> counts;
  for (const std::string& address : addresses) {
    const std::optional<fs::path> path = local_path(address);
    if (!path) return {};
    const fs::path table = path->parent_path() / kSizesFile;
    if (!tables.contains(table)) {
      if (!is_file(table)) return {};
      tables[table] = read_sizes(table);
    }
    const auto entry = tables[table].find(path->filename().string());
    if (entry == tables[table].end()) return {};
    if (counts.emplace_back(as_count(*entry).value_or(-1)) < 0)
      fail(table.string(), " gives ", path->filename().string(), " the count ", entry->dump());
  }
  return counts;
}

int64_t sum_of(const std::vector<int64_t>& counts) { return std::accumulate(counts.begin(), counts.end(), int64_t{0}); }

std::optional<int64_t> count_from_len_file(const std::string& first_address) {
  const std::optional<fs::path> path = local_path(first_address);
  if (!path || !is_file(path->parent_path() / kLengthFile)) return std::nullopt;
  return parse_int(trim(read_file(path->parent_path() / kLengthFile)));
}

// Empty unless `file` is a JSON object with a count under `key`.
std::optional<int64_t> count_in(const fs::path& file, const char* key) try {
  const Json count = parse_json(map_file(file).bytes).at(key);
  return count.is_number_unsigned() ? std::optional(count.get<int64_t>()) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

fs::path stats_beside(const fs::path& shard) { return shard.parent_path() / (shard.stem().string() + "_stats.json"); }

std::optional<int64_t> count_from_stats(const fs::path& shard) { return count_in(stats_beside(shard), "successes"); }

// Empty for anything but a regular file.
std::optional<fs::path> cache_file(const fs::path& shard, const ReadOptions& options) {
  if (!is_file(shard)) return std::nullopt;
  const std::string key = concat(fs::canonical(shard).string(), "\n", fs::file_size(shard), " ",
                                 fs::last_write_time(shard).time_since_epoch().count(), " ", options.key_for(shard));
  return user_cache_folder() / "diptych" / "counts" /
         concat("v", kCacheVersion, "-", Sha256().add(key).finish(), ".json");
}

void remember(const fs::path& file, int64_t count, const ReadOptions& options) try {
  make_directories(file.parent_path());
  const Json entry{{"format_version", kCacheVersion}, {"samples", count}, {"paired", options.pairs_members ? 1 : 0}};
  write_file_atomically(file, entry.dump() + "\n");
} catch (const Error& error) {
  [[maybe_unused]] static const bool warned_once =
      (log::warning("The counts are not cached: ", error.what(), ". XDG_CACHE_HOME names another folder."), true);
}

// Training will want the index of a plain tar, which takes the same reads as a count.
SampleCount count_afresh(const std::string& address, ReadOptions options) {
  options.is_own = true;
  if (const std::optional<int64_t> count =
          has_parquet_ending(address) ? count_parquet_samples(address, options) : std::nullopt)
    return {*count};
  if (options.annotation != Annotation::kNone) {
    if (const std::optional<ShardIndex> index = std::move(indexes_of({&address, 1}, options, {})[0])) {
      warn_of_left_out(address, index->left_out(), options);
      return {index->samples()};
    }
  }
  ShardReader reader(address, options, {});
  try {
    while (reader.next()) {
    }
  } catch (const Error& error) {
    log::own_warning("Counted only ", counted(reader.given(), "sample"), ": ", error.what());
    return {reader.given(), false};
  }
  return {reader.given()};
}

// If so, its count is the same whether or not members are paired.
bool starts_sorted(const std::string& address, const ReadOptions& options) try {
  constexpr int64_t kSamplesTried = 16;
  TarParser parser(address, open_stream(address), {.annotation = options.annotation, .parts = options.parts});
  for (int64_t i = 0; i < kSamplesTried && parser.next();) ++i;
  return !parser.is_unsorted();
} catch (const Error&) {
  return false;
}

SampleCount read_through(const std::string& address, const ReadOptions& options) {
  const std::optional<fs::path> cache = cache_file(local_path(address).value_or(fs::path()), options);
  if (const std::optional<int64_t> count = cache ? count_in(*cache, "samples") : std::nullopt) {
    if ((count_in(*cache, "paired") == 1) == options.pairs_members || starts_sorted(address, options)) return {*count};
  }
  const SampleCount count = count_afresh(address, options);
  if (cache && count.is_whole) remember(*cache, count.samples, options);
  return count;
}

int64_t count_images_in(const std::string& address, ReadOptions options) {
  options.annotation = Annotation::kNone;
  return read_through(address, options).samples;
}

// Its true count if `listed` is not that. Other programs also count the samples that lack their caption, and a shard
// that breaks off has lost what it lacks.
std::optional<int64_t> correction_of(int64_t listed, const std::string& address, const ReadOptions& options) {
  const auto [samples, is_whole] = read_through(address, options);
  const bool is_right =
      listed == samples || (listed > samples && (!is_whole || listed <= count_images_in(address, options)));
  return is_right ? std::nullopt : std::optional(samples);
}

struct Status {
  int64_t bytes = 0;
  std::pair<int64_t, int64_t> changed;  // Which `cp -p` and `mv` cannot set back.
};

// Zeros for anything but a regular file.
Status status_of(const std::string& address) {
  struct stat status{};
  const std::optional<fs::path> path = local_path(address);
  if (!path || stat(path->c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return {status.st_size, {status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
}

// The shards to check, likeliest to have changed first: by turns the newest, and those with the most and the fewest
// bytes for each of their `listed` samples.
std::vector<size_t> suspects(const std::vector<Status>& shards, const std::vector<int64_t>& listed) {
  std::vector<size_t> by_time(shards.size());
  std::iota(by_time.begin(), by_time.end(), 0);
  std::erase_if(by_time, [&](size_t i) { return shards[i].bytes == 0; });
  std::vector<size_t> by_size = by_time, chosen;
  std::ranges::sort(by_time, std::greater(), [&](size_t i) { return shards[i].changed; });
  std::ranges::sort(by_size, {}, [&](size_t i) { return shards[i].bytes / std::max<int64_t>(1, listed[i]); });
  int64_t bytes = 0;
  for (size_t turn = 0; turn < by_time.size(); ++turn) {
    for (const size_t i : {by_time[turn], by_size[by_size.size() - 1 - turn], by_size[turn]}) {
      if (chosen.size() == kMostShardsChecked || (chosen.size() >= kLeastShardsChecked && bytes > kBytesChecked))
        return chosen;
      if (std::ranges::count(chosen, i) == 0) bytes += shards[chosen.emplace_back(i)].bytes;
    }
  }
  return chosen;
}

// Each of these says what is wrong with a file of counts, if anything.
std::string fault_of_sizes(const std::vector<int64_t>& listed, std::span<const std::string> addresses,
                           const std::vector<Status>& shards, const ReadOptions& options) {
  for (const size_t i : suspects(shards, listed)) {
    if (const std::optional<int64_t> samples = correction_of(listed[i], addresses[i], options))
      return concat(kSizesFile, " gives ", addresses[i], " ", counted(listed[i], "sample"), ", and it has ", *samples);
  }
  return {};
}

// A total can only be held against an estimate from the shards' sizes, unless they can all be read.
std::string fault_of_length(int64_t listed, std::span<const std::string> addresses, const std::vector<Status>& shards,
                            const ReadOptions& options) {
  const std::vector<size_t> chosen = suspects(shards, std::vector<int64_t>(shards.size(), 1));
  double least = 0, most = 0, bytes_read = 0, bytes = 0;
  for (const size_t i : chosen) {
    const auto [samples, is_whole] = read_through(addresses[i], options);
    least += static_cast<double>(samples);
    most += is_whole ? static_cast<double>(count_images_in(addresses[i], options)) : INFINITY;
    bytes_read += static_cast<double>(shards[i].bytes);
  }
  if (chosen.empty()) return {};
  for (const Status& shard : shards) bytes += static_cast<double>(shard.bytes);
  const double slack = chosen.size() == shards.size() ? 0 : kToleranceOfAnEstimate, scale = bytes / bytes_read;
  const auto total = static_cast<double>(listed);
  if (total >= (1 - slack) * scale * least && total <= (1 + slack) * scale * most) return {};
  return concat(kLengthFile, " gives ", counted(listed, "sample"), ", and the shards have ", slack > 0 ? "about " : "",
                std::llround(scale * least));
}

}  // namespace

std::optional<int64_t> listed_total(std::span<const std::string> addresses) {
  const std::vector<int64_t> counts = counts_from_sizes_json(addresses);
  return counts.empty() ? count_from_len_file(addresses[0]) : sum_of(counts);
}

std::optional<int64_t> checked_total(std::span<const std::string> addresses, const ReadOptions& options) {
  const std::vector<int64_t> counts = counts_from_sizes_json(addresses);
  const std::optional<int64_t> total = counts.empty() ? count_from_len_file(addresses[0]) : sum_of(counts);
  if (!total) return std::nullopt;
  std::vector<Status> shards(addresses.size());
  std::ranges::transform(addresses, shards.begin(), status_of);
  const std::string fault = counts.empty() ? fault_of_length(*total, addresses, shards, options)
                                           : fault_of_sizes(counts, addresses, shards, options);
  if (fault.empty()) return total;
  log::own_warning(fault, ", so the shards are counted. `diptych data check` writes their counts anew.");
  return std::nullopt;
}

std::optional<int64_t> listed_count(const std::string& address) try {
  const std::optional<fs::path> path = local_path(address);
  const std::vector<int64_t> count = counts_from_sizes_json({&address, 1});
  return !count.empty() ? count[0] : path ? count_from_stats(*path) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

std::vector<std::string> write_counts(const std::map<fs::path, int64_t>& counts) {
  std::map<fs::path, UnorderedJson> tables;
  for (const auto& [shard, count] : counts) {
    const fs::path file = shard.parent_path() / kSizesFile;
    if (!tables.contains(file)) {
      const UnorderedJson& old = tables[file] = fs::exists(file) ? read_sizes(file) : UnorderedJson::object();
      if (!old.is_object() || !std::ranges::all_of(old, [](const auto& entry) { return as_count(entry).has_value(); }))
        fail(file.string(), " would be replaced, and is not a table of counts");
    }
    UnorderedJson& entry = tables[file][shard.filename().string()];
    if (entry.is_number() && entry != count)
      log::warning(shard.string(), " has ", counted(count, "sample"), ", and not ", entry.dump());
    entry = count;
  }
  std::vector<std::string> files;
  for (const auto& [file, table] : tables) {
    write_file_atomically(file, table.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
    files.push_back(file);
  }
  return files;
}

SampleCount count_samples(const std::string& address, const ReadOptions& options, size_t shards) {
  const fs::path path = local_path(address).value_or(fs::path());
  const std::optional<int64_t> listed = count_from_stats(path);
  if (!listed) return read_through(address, options);
  const bool is_trusted =
      shards > kMostShardsChecked && status_of(path).changed <= status_of(stats_beside(path)).changed;
  const std::optional<int64_t> samples = is_trusted ? std::nullopt : correction_of(*listed, address, options);
  if (samples)
    log::own_warning(stats_beside(path).string(), " gives ", counted(*listed, "sample"), ", and the shard has ",
                     *samples);
  return {samples.value_or(*listed)};
}

}  // namespace diptych
