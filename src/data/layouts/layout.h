#pragma once

#include "base/names.h"
#include "data/tables/table.h"

// From what the user typed to the files that it stands for.
namespace diptych {

enum class DatasetType : uint8_t { kAuto, kWebDataset, kCsv, kSynthetic };
inline constexpr Names<DatasetType, 4> kDatasetTypeNames{{{"auto", DatasetType::kAuto},
                                                          {"webdataset", DatasetType::kWebDataset},
                                                          {"csv", DatasetType::kCsv},
                                                          {"synthetic", DatasetType::kSynthetic}}};

// At most one of the parts is set, except that a folder may have tables: Hugging Face's metadata files.
struct Layout {
  std::vector<Strings> shards;  // Of each `::` part: tars, or Parquet files with the images inside.
  Tables tables;
  std::string folder;  // Of images.

  bool has_shards() const { return !shards.empty(); }
  bool has_parquet_shards() const;
  bool has_tars() const { return has_shards() && !has_parquet_shards(); }
  bool has_tables() const { return !tables.files.empty(); }
  bool is_known() const { return has_shards() || has_tables() || !folder.empty(); }
};

// Downloads the chosen files of an `hf-hub:` name. `type` settles what the address does not tell.
Layout find_layout(const std::string& address, Purpose purpose, const TableOptions& options,
                   DatasetType type = DatasetType::kAuto);

// The same, but it fails where the address does not tell.
Layout require_layout(const std::string& address, Purpose purpose, const TableOptions& options,
                      DatasetType type = DatasetType::kAuto);

// Only the shards of that.
std::vector<Strings> find_shards(const std::string& pattern, Purpose purpose);

// The folder of the split that is asked for, if all folders in `root` are splits. Else `root`.
std::string class_folders_of_split(const std::string& root, Purpose purpose);

}  // namespace diptych
