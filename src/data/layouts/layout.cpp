#include "data/layouts/layout.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "data/folders.h"
#include "data/shards/pattern.h"
#include "data/tables/parquet_records.h"
#include "io/hub.h"
#include "io/stream.h"

namespace diptych {
namespace {

// img2dataset puts a Parquet file of metadata beside each tar.
Strings chosen_data_files(const std::string& address, Strings names, const SplitRequest& request) {
  const bool has_tars = std::ranges::any_of(names, has_shard_ending);
  std::erase_if(
      names, [&](const std::string& name) { return !(has_tars ? has_shard_ending(name) : has_parquet_ending(name)); });
  if (names.empty()) return {};
  Strings chosen = in_context(address, [&] { return choose_files(names, request); });
  std::ranges::sort(chosen, {}, [](const std::string& name) { return std::pair(name.size(), name); });
  if (chosen.size() < names.size())
    log::info(address, ": reading ", chosen.size(), " of its ", names.size(), " files, such as ", chosen[0]);
  return chosen;
}

Strings files_of_repository(const std::string& address, const SplitRequest& request) {
  std::string id = address.substr(kHubPrefix.size());
  if (id.starts_with("datasets/") && std::ranges::count(id.substr(0, id.find('@')), '/') == 2)
    id.erase(0, id.find('/') + 1);
  HubRepo repository(id, {}, HubRepo::Kind::kDataset);
  const std::map<std::string, uint64_t> sizes = repository.list_files();
  Strings names;
  for (const auto& [name, size] : sizes) names.push_back(name);
  names = chosen_data_files(address, names, request);
  if (names.empty()) fail(address, " has neither Parquet files nor tar shards. Download it, and name its folder.");
  std::map<std::string, uint64_t> chosen;
  for (const std::string& name : names) chosen[name] = sizes.at(name);
  repository.check_room_for(chosen);
  for (std::string& name : names) {
    const std::optional<fs::path> file = repository.fetch(name);
    if (!file)
      fail("cannot fetch ", name, " of ", address, repository.offline_reason().empty() ? "" : ": ",
           repository.offline_reason());
    name = *file;
  }
  return names;
}

void warn_of_mixed_splits(const std::string& folder, const Strings& shards) {
  std::set<std::string> splits;
  for (const std::string& shard : shards) splits.insert(split_of_file(fs::path(shard).filename().string()));
  splits.erase("");
  if (splits.size() > 1)
    log::warning("All shards of ", folder, " are read, whatever their split (", join(splits), "). ", folder, "#",
                 *splits.begin(), " names one.");
}

// Empty unless it is a repository, or a folder of shards or of Parquet files.
Strings files_inside(const std::string& address, Purpose purpose) {
  const auto [place, split_name] = part_from_split(address);
  if (is_hub_address(place)) return files_of_repository(place, {split_name, purpose});
  if (!is_folder(place)) return {};
  if (Strings shards = split_name.empty() ? list_shards(place) : Strings(); !shards.empty()) {
    if (purpose != Purpose::kAny) warn_of_mixed_splits(place, shards);
    return shards;
  }
  Strings files = chosen_data_files(place, list_folder_without_images(place), {split_name, purpose});
  for (std::string& file : files) file = fs::path(place) / file;
  return files;
}

// Empty if there is none. Hugging Face asks for a column `file_name`, which tells it from any other table.
std::string metadata_file_in(const fs::path& folder) {
  constexpr size_t kBytesSearched = 1 << 16;
  for (const char* name : {"metadata.csv", "metadata.jsonl", "metadata.parquet"}) {
    if (!is_file(folder / name)) continue;
    const MappedFile file = map_file(folder / name);
    std::string start(has_parquet_ending(name) ? file.bytes : file.bytes.substr(0, kBytesSearched));
    std::erase(start, '\0');  // Of UTF-16.
    if (plain_title(start).find("filename") != std::string::npos) return folder / name;
  }
  return {};
}

// By the folder's name.
std::map<std::string, fs::path> split_folders(const fs::path& root) {
  std::map<std::string, fs::path> folders;
  for (const fs::path& parent : {root, root / "data"}) {
    if (!is_folder(parent)) continue;
    for (const std::string& name : list_subfolders(parent)) {
      if (!usual_split(name).empty()) folders.emplace(name, parent / name);
    }
  }
  return folders;
}

// Empty for all of them.
fs::path chosen_folder(const std::string& root, const std::map<std::string, fs::path>& folders,
                       const SplitRequest& request) {
  std::set<std::string> names;
  for (const auto& [name, folder] : folders) names.insert(name);
  const std::string name = in_context(root, [&] { return choose_split(names, request); });
  if (name.empty()) return {};
  if (request.name.empty()) log::info(root, ": reading the split ", name);
  return folders.at(name);
}

Layout layout_of_folder(const std::string& root, const SplitRequest& request) {
  std::map<std::string, fs::path> folders = split_folders(root);
  const std::string shared = metadata_file_in(root);
  Strings own;
  for (const auto& [name, folder] : folders) own.push_back(metadata_file_in(folder));
  std::erase(own, "");
  // Without metadata, a folder of captioned images is read whole.
  if (shared.empty() && own.empty() && request.name.empty()) return {.folder = root};
  // Among other folders, a lone `train` is a class.
  if (request.name.empty() && own.empty() && folders.size() == 1 && list_subfolders(root).size() > 1) folders.clear();

  const fs::path chosen = chosen_folder(root, folders, request);
  Layout layout{.tables = {.are_metadata = true}, .folder = chosen.empty() ? root : chosen.string()};
  if (!chosen.empty()) own = {metadata_file_in(chosen)};
  std::erase(own, "");
  if (own.empty() && !shared.empty()) {
    own = {shared};
    if (!chosen.empty()) layout.tables.only_within = chosen.lexically_relative(root) / "";
  }
  layout.tables.files = own;
  return layout;
}

bool names_shards(const std::string& address) {
  return !local_path(address) || is_hub_address(address) || has_shard_ending(address) || has_parquet_ending(address) ||
         address.ends_with('}') || (address.find("::") != std::string::npos && !is_file(address));
}

// Parquet files of paths are tables.
Layout layout_of_shards(std::vector<Strings> groups, const TableOptions& options) {
  Strings all;
  for (const Strings& group : groups) all.insert(all.end(), group.begin(), group.end());
  const auto count = static_cast<size_t>(std::ranges::count_if(all, has_parquet_ending));
  if (count == 0) return {.shards = std::move(groups)};
  if (count < all.size())
    fail_usage("Parquet files and tar shards cannot be read together. Repack one with `diptych data pack`.");
  for (const std::string& file : all) {
    if (!local_path(file))
      fail_usage("Parquet cannot be read from a command or a server. Download the files, or name an hf-hub: data set.");
  }
  if (parquet_holds_images(all[0], options)) return {.shards = std::move(groups)};
  return {.tables = {.files = all}};
}

}  // namespace

std::vector<Strings> find_shards(const std::string& pattern, Purpose purpose) {
  std::vector<Strings> groups = expand_shard_pattern(pattern);
  for (Strings& group : groups) {
    if (Strings inside = group.size() == 1 ? files_inside(group[0], purpose) : Strings(); !inside.empty())
      group = inside;
  }
  return groups;
}

bool Layout::has_parquet_shards() const { return has_shards() && has_parquet_ending(shards[0][0]); }

Layout find_layout(const std::string& address, Purpose purpose, const TableOptions& options, DatasetType type) {
  const auto [place, split_name] = part_from_split(address);
  if (type != DatasetType::kWebDataset && is_folder(place)) {
    Strings files = files_inside(address, purpose);
    return files.empty() ? layout_of_folder(place, {split_name, purpose})
                         : layout_of_shards({std::move(files)}, options);
  }
  const bool is_text = has_table_ending(place) || (!names_shards(place) && ascii_lower(place).ends_with(".txt"));
  const bool is_table = type == DatasetType::kAuto ? is_text : type == DatasetType::kCsv && !has_parquet_ending(place);
  if (is_table) return {.tables = {.files = {place}, .split = {split_name, purpose}}};
  if (type == DatasetType::kAuto && !names_shards(place)) return {};
  return layout_of_shards(find_shards(address, purpose), options);
}

Layout require_layout(const std::string& address, Purpose purpose, const TableOptions& options, DatasetType type) {
  Layout layout = find_layout(address, purpose, options, type);
  if (layout.is_known()) return layout;
  if (ascii_lower(fs::path(address).extension().string()).starts_with(".xls"))
    fail_usage(address, " is a workbook. Save the sheet as CSV.");
  fail_usage("cannot tell from its name what ", address, " is. Add --dataset-type csv or webdataset.");
}

std::string class_folders_of_split(const std::string& root, Purpose purpose) {
  const std::map<std::string, fs::path> folders = split_folders(root);
  const Strings all = list_subfolders(root);
  // A class may be called `train`, and even `test`, but not with the other alone beside it.
  const bool has_only_splits =
      std::ranges::all_of(all, [&](const std::string& name) { return folders.contains(name); });
  const bool has_both = folders.contains("train") && folders.size() > 1 && all.size() <= 3;
  if (all.empty() || !(has_only_splits || has_both)) return root;
  return chosen_folder(root, folders, {.purpose = purpose == Purpose::kAny ? Purpose::kTraining : purpose});
}

}  // namespace diptych
