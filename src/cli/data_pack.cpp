#include "cli/commands.h"
#include "cli/common_flags.h"
#include "data/collection.h"

namespace diptych::cli {

void run_data_pack(std::span<const std::string> arguments) {
  PackOptions options;
  Flags flags("data pack", "Writes shuffled WebDataset shards and their counts, leaving out what cannot be read.",
              "diptych data pack captions.csv --output shards --val-fraction 0.1");
  add_collection_flags(flags, options.input);
  flags.section("Output");
  flags.add("--output", options.output, "A new or an empty folder");
  flags.add("--val-fraction", options.val_fraction, "The share of the images that is held out", {0, 1});
  flags.add("--samples-per-shard", options.samples_per_shard, "At most", kPositiveCount);
  flags.add("--seed", options.seed, "Of the order and the split");
  if (!flags.parse(arguments)) return;

  if (options.input.address.empty()) fail_usage("name the table or the folder to pack");
  if (options.output.empty()) fail_usage("give --output");
  pack_data(options);
}

}  // namespace diptych::cli
