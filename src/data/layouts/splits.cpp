#include "data/layouts/splits.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "io/stream.h"

namespace diptych {
namespace {

constexpr auto kSplitSpellings =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"train", "train"},
                                                                  {"training", "train"},
                                                                  {"validation", "validation"},
                                                                  {"valid", "validation"},
                                                                  {"val", "validation"},
                                                                  {"dev", "validation"},
                                                                  {"test", "test"},
                                                                  {"testing", "test"},
                                                                  {"eval", "test"},
                                                                  {"evaluation", "test"}});

std::string usual_split_in(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalpha(c) == 0; }, ' ');
  for (const std::string_view word : split(name, " ")) {
    if (!usual_split(word).empty()) return std::string(usual_split(word));
  }
  return {};
}

// Its folders, less those that are splits or only numbers.
std::string subset_of_file(std::string_view path) {
  std::vector<std::string_view> folders = split(path, "/");
  folders.pop_back();
  std::erase_if(folders, [own = split_of_file(path)](std::string_view folder) {
    return folder == own || parse_int(folder) || !usual_split_in(std::string(folder)).empty();
  });
  return join(folders, "/");
}

Strings as_suffixes(const std::set<std::string>& names) {
  Strings suffixes;
  for (const std::string& name : names) {
    if (!name.empty()) suffixes.push_back("#" + name);
  }
  return suffixes;
}

}  // namespace

std::pair<std::string, std::string> part_from_split(const std::string& address) {
  const size_t mark = address.rfind('#');
  if (std::error_code ignored; mark == std::string::npos || !local_path(address) || fs::exists(address, ignored) ||
                               (!is_hub_address(address) && address.find_first_of(".{}", mark) != std::string::npos))
    return {address, ""};
  return {address.substr(0, mark), address.substr(mark + 1)};
}

std::string_view usual_split(std::string_view word) {
  const auto* found =
      std::ranges::find(kSplitSpellings, ascii_lower(word), [](const auto& entry) { return entry.first; });
  return found == kSplitSpellings.end() ? "" : found->second;
}

std::string choose_split(const std::set<std::string>& splits, const SplitRequest& request) {
  if (splits.contains(request.name) && !request.name.empty()) return request.name;
  const Strings choices = as_suffixes(splits);
  if (request.name.empty() && (request.purpose == Purpose::kAny || choices.empty())) return {};
  if (request.name.empty() && request.purpose == Purpose::kCleaning && splits.size() == 1) return *splits.begin();
  std::vector<std::string_view> wanted{usual_split(request.name)};
  if (request.name.empty()) {
    wanted = {"train"};
    if (request.purpose == Purpose::kValidation) wanted = {"validation", "test"};
  }
  for (const std::string_view kind : wanted) {
    const auto found = std::ranges::find(splits, kind, usual_split);
    if (!kind.empty() && found != splits.end()) return *found;
  }
  if (choices.empty()) fail("it has no splits, and #", request.name, " names one");
  fail("it has no split '", request.name.empty() ? wanted[0] : request.name,
       "'. Add one of these to its name: ", join_some(choices, 20));
}

std::string split_of_file(std::string_view relative_path) {
  const std::vector<std::string_view> parts = split(relative_path, "/");
  // As in `extra-00000-of-00002.parquet`, where any word is a split.
  if (const auto words = split(parts.back(), "-"); words.size() >= 4 && words[2] == "of" && parse_int(words[1])) {
    if (!usual_split(words[0]).empty()) return std::string(usual_split(words[0]));
    if (usual_split_in(std::string(relative_path.substr(0, relative_path.rfind('/') + 1))).empty() &&
        words[0] != "data" && words[0] != "part" && words[0] != "shard")
      return std::string(words[0]);
  }
  return usual_split_in(std::string(relative_path));
}

Strings choose_files(Strings relative_paths, const SplitRequest& request) {
  const auto distinct = [&](const auto& property) {
    std::set<std::string> values;
    for (const std::string& path : relative_paths) values.insert(property(path));
    return values;
  };
  SplitRequest rest = request;
  for (const std::string& subset : distinct(subset_of_file)) {
    if (subset.empty() || !(request.name + "/").starts_with(subset + "/")) continue;
    rest.name = request.name.substr(std::min(subset.size() + 1, request.name.size()));
    std::erase_if(relative_paths, [&](const std::string& path) { return subset_of_file(path) != subset; });
    break;
  }
  if (const std::string chosen = choose_split(distinct(split_of_file), rest); !chosen.empty())
    std::erase_if(relative_paths, [&](const std::string& path) { return split_of_file(path) != chosen; });
  if (const std::set<std::string> subsets = distinct(subset_of_file); subsets.size() > 1)
    fail("it has several subsets. Add one of these to its name: ", join_some(as_suffixes(subsets), 20));
  return relative_paths;
}

}  // namespace diptych
