#pragma once

#include <vector>

#include "base/names.h"
#include "data/shards/shards.h"
#include "data/tables/table.h"

// From what the user typed to a Source.
namespace diptych {

enum class DatasetType : uint8_t { kAuto, kWebDataset, kCsv, kSynthetic };
inline constexpr Names<DatasetType, 4> kDatasetTypeNames{{{"auto", DatasetType::kAuto},
                                                          {"webdataset", DatasetType::kWebDataset},
                                                          {"csv", DatasetType::kCsv},
                                                          {"synthetic", DatasetType::kSynthetic}}};

// Images with captions, or with labels.
struct PairsSpec {
  std::string address;
  DatasetType type = DatasetType::kAuto;
  TableOptions table;
  ShardOptions shards;
  std::optional<int64_t> num_samples;
};

// As `rank` opens it. Only rank 0 checks that the files exist; another looks for one, in case its machine has none.
PairsSpec on_rank(PairsSpec spec, int64_t rank);

// What an address holds, by its name, or for a folder by whether it has shards. Empty for anything else.
std::optional<DatasetType> type_by_name(const std::string& address);

// Never kAuto: fails where the name does not tell. A folder of captioned images counts as a table.
DatasetType type_of(const PairsSpec& spec);

// For data that is not shards.
void refuse_shard_options(const PairsSpec& spec);
int64_t synthetic_size(const PairsSpec& spec);

std::unique_ptr<Source> open_pairs(const PairsSpec& spec);

// The samples in an epoch of `open_pairs(spec)`. Shards fill their last step from the next pass, and a table does not.
// Local shards are counted if nothing says how many samples they hold.
int64_t samples_per_epoch(const PairsSpec& spec, Source& source, int64_t samples_per_step, const Spread& spread);

// The images of files, folders, tables and shards, in that list's order. Neighbouring files and folders become one
// source, so that they share batches.
std::vector<std::unique_ptr<Source>> open_images(const std::vector<std::string>& addresses, const TableOptions& table);

}  // namespace diptych
