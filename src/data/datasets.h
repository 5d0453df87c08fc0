#pragma once

#include <vector>

#include "data/layouts/layout.h"
#include "data/shards/shards.h"

// From what the user typed to a Source.
namespace diptych {

// Images with captions, or with labels.
struct PairsSpec {
  std::string address;
  DatasetType type = DatasetType::kAuto;
  TableOptions table;
  ShardOptions shards;
  std::optional<int64_t> num_samples;
  Purpose purpose = Purpose::kTraining;
};

// As `rank` opens it. Only rank 0 checks that the files exist; another looks for one, in case its machine has none.
PairsSpec on_rank(PairsSpec spec, int64_t rank);

// Fails where the address does not tell what it is.
Layout layout_of(const PairsSpec& spec);

std::unique_ptr<ShardSource> open_shards(const Layout& layout, const PairsSpec& spec, Annotation annotation);

// For data that is not shards.
void refuse_shard_options(const PairsSpec& spec);
int64_t synthetic_size(const PairsSpec& spec);

std::unique_ptr<Source> open_pairs(const PairsSpec& spec);

// The samples in an epoch of `open_pairs(spec)`. Shards fill their last step from the next pass, and a table does not.
// Local shards are counted if nothing says how many samples they hold.
int64_t samples_per_epoch(const PairsSpec& spec, Source& source, int64_t samples_per_step, const Spread& spread);

// The images of files, folders, tables and shards, in that list's order. Neighbouring files and folders become one
// source, so that they share batches.
std::vector<std::unique_ptr<Source>> open_images(const std::vector<std::string>& addresses, const TableOptions& table,
                                                 Purpose purpose = Purpose::kAny);

}  // namespace diptych
