#include "data/shard_counts.h"

#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "io/sha256.h"

namespace diptych {
namespace {

constexpr int64_t kCacheVersion = 1;
constexpr const char* kSizesFile = "sizes.json";

UnorderedJson read_sizes(const fs::path& file) {
  return in_context(file.string(), [&] { return parse_unordered_json(read_file(file)); });
}

std::optional<int64_t> count_from_sizes_json(std::span<const std::string> addresses) {
  std::map<fs::path, UnorderedJson> tables;
  int64_t total = 0;
  for (const std::string& address : addresses) {
    const std::optional<fs::path> path = local_path(address);
    if (!path) return std::nullopt;
    const fs::path table = path->parent_path() / kSizesFile;
    if (!tables.contains(table)) {
      if (!fs::exists(table)) return std::nullopt;
      tables[table] = read_sizes(table);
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

// Empty unless `file` is a JSON object with a count under `key`.
std::optional<int64_t> count_in(const fs::path& file, const char* key) try {
  const Json count = parse_json(read_file(file)).at(key);
  return count.is_number_unsigned() ? std::optional(count.get<int64_t>()) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<int64_t> count_from_stats(const fs::path& shard) {
  return count_in(shard.parent_path() / (shard.stem().string() + "_stats.json"), "successes");
}

// Empty for anything but a regular file.
std::optional<fs::path> cache_file(const fs::path& shard, Annotation annotation) {
  if (!is_file(shard)) return std::nullopt;
  const std::string key =
      concat(fs::canonical(shard).string(), "\n", fs::file_size(shard), " ",
             fs::last_write_time(shard).time_since_epoch().count(), " ", static_cast<int>(annotation));
  return user_cache_folder() / "diptych" / "counts" /
         concat("v", kCacheVersion, "-", Sha256().add(key).finish(), ".json");
}

void remember(const fs::path& file, int64_t count) try {
  make_directories(file.parent_path());
  write_file_atomically(file, Json{{"format_version", kCacheVersion}, {"samples", count}}.dump() + "\n");
} catch (const Error& error) {
  [[maybe_unused]] static const bool warned_once =
      (log::warning("The counts are not cached: ", error.what(), ". XDG_CACHE_HOME names another folder."), true);
}

}  // namespace

std::optional<int64_t> listed_total(std::span<const std::string> addresses) {
  const std::optional<int64_t> count = count_from_sizes_json(addresses);
  return count ? count : count_from_len_file(addresses[0]);
}

std::optional<int64_t> listed_count(const std::string& address) try {
  const std::optional<fs::path> path = local_path(address);
  const std::optional<int64_t> count = count_from_sizes_json({&address, 1});
  return count || !path ? count : count_from_stats(*path);
} catch (const Error&) {
  return std::nullopt;
}

std::vector<std::string> write_counts(const std::map<fs::path, int64_t>& counts) {
  std::map<fs::path, UnorderedJson> tables;
  for (const auto& [shard, count] : counts) {
    const fs::path file = shard.parent_path() / kSizesFile;
    if (!tables.contains(file)) tables[file] = fs::exists(file) ? read_sizes(file) : UnorderedJson::object();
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

SampleCount count_samples(const std::string& address, Annotation annotation) {
  const fs::path path = local_path(address).value_or(fs::path());
  if (const std::optional<int64_t> count = count_from_stats(path)) return {*count};
  const std::optional<fs::path> cache = cache_file(path, annotation);
  if (const std::optional<int64_t> count = cache ? count_in(*cache, "samples") : std::nullopt) return {*count};
  ShardReader reader(address, {.annotation = annotation, .is_own = true}, {});
  try {
    while (reader.next()) {
    }
  } catch (const Error& error) {
    log::own_warning("Counted only ", counted(reader.given(), "sample"), ": ", error.what());
    return {reader.given(), false};
  }
  if (cache) remember(*cache, reader.given());
  return {reader.given()};
}

}  // namespace diptych
