#include <nlohmann/json.hpp>

#include "api/cached_embeddings.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"

namespace diptych::cli {
namespace {

uint64_t total_bytes(const std::vector<CacheEntry>& entries) {
  uint64_t total = 0;
  for (const CacheEntry& entry : entries) total += entry.bytes;
  return total;
}

std::string in_megabytes(uint64_t bytes) { return string_printf("%.1f MB", static_cast<double>(bytes) / 1e6); }

std::string cache_line(const CacheEntry& entry, bool as_json) {
  if (as_json) {
    return as_line({{"file", entry.path.string()},
                    {"bytes", entry.bytes},
                    {"images", entry.images ? Json(*entry.images) : Json()},
                    {"model", entry.model},
                    {"weights", entry.weights}});
  }
  if (!entry.images) return concat(in_megabytes(entry.bytes), "\tof another version\t\t", as_cell(entry.path));
  return concat(in_megabytes(entry.bytes), '\t', counted(*entry.images, "image"), '\t', as_cell(entry.model), '\t',
                as_cell(entry.weights));
}

}  // namespace

void run_cache(std::span<const std::string> arguments) {
  bool prunes = false, clears = false, as_json = false;
  Flags flags("cache", "Lists the embeddings that search, classify and serve keep, with a line for each model.",
              "diptych cache --prune");
  flags.section("Options");
  flags.add_switch("--prune", prunes, "First drop those of images and weights that have changed or gone");
  flags.add_switch("--clear", clears, "Drop them all");
  flags.add_switch("--json", as_json, "Print an object a line");
  if (!flags.parse(arguments)) return;

  std::vector<CacheEntry> entries = list_cached_embeddings(Pruning::kNothing);
  if (const uint64_t before = total_bytes(entries); prunes || clears) {
    entries = list_cached_embeddings(clears ? Pruning::kEverything : Pruning::kObsolete);
    log::info("Freed ", in_megabytes(before - std::min(before, total_bytes(entries))));
  }
  for (const CacheEntry& entry : entries) print_line(cache_line(entry, as_json));
  if (entries.empty()) log::info("The cache is empty");
}

}  // namespace diptych::cli
