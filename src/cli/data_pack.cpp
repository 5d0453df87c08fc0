#include "cli/commands.h"
#include "cli/common_flags.h"
#include "data/pack/pack.h"
#include "dist/agreement.h"

namespace diptych::cli {
namespace {

void add_filter_flags(Flags& flags, FilterOptions& filters) {
  flags.section("Filters");
  flags.add("--scores", filters.scores, "A table from `data score`");
  flags.add("--min-score", filters.min_score, "Keep the samples that have at least this score there");
  flags.add("--top-fraction", filters.top_fraction, "Keep this share of them, with the highest scores", {0, 1});
  flags.add("--keys", filters.keys, "Keep the samples whose keys this file lists");
  flags.add("--subset", filters.subset, "Keep the samples of this DataComp subset, an .npy file of uids");
  flags.add("--min-side", filters.min_side, "Drop images with a side of fewer pixels", kNotNegative);
  flags.add("--max-aspect-ratio", filters.max_aspect_ratio, "Drop images that are more elongated", {1, 1e6});
  flags.add("--duplicates", filters.duplicates,
            "A table from `data duplicates`, whose groups --val-fraction does not part");
  flags.add_switch(
      "--drop-duplicates", filters.drops_duplicates,
      "Keep one image of each such group and of each set of identical files, and none that is in the other set");
}

}  // namespace

void run_data_pack(std::span<const std::string> arguments) {
  PackOptions options;
  LaunchOptions launch;
  Flags flags("data pack",
              "Writes shuffled WebDataset shards and their counts, leaving out what cannot be read or is filtered.",
              "diptych data pack captions.csv --output shards --val-fraction 0.1");
  add_collection_flags(flags, options.input);
  add_workers_flag(flags, options.input);
  flags.section("Output");
  flags.add("--output", options.output, "A new or an empty folder");
  flags.add("--val-fraction", options.val_fraction, "The share of the images that is held out", {0, 1});
  flags.add("--resize", options.shorter_side, "Shrink larger images until their shorter side has this many pixels",
            {1, 65500});
  flags.add("--samples-per-shard", options.samples_per_shard, "At most", kPositiveCount);
  flags.add("--seed", options.seed, "Of the order and the split");
  add_filter_flags(flags, options.filters);
  add_rank_flags(flags, launch);
  if (!flags.parse(arguments)) return;

  if (options.input.address.empty()) fail_usage("name the table, the folder or the shards to pack");
  if (options.output.empty()) fail_usage("give --output");
  if (!options.filters.duplicates.empty() && !options.filters.drops_duplicates && options.val_fraction == 0)
    fail_usage("--duplicates needs --drop-duplicates or --val-fraction");
  share_job(
      launch, [&] { return join(arguments) + fs::absolute(options.output).string(); },
      [&](const Group& group) {
        pack_data(options, group.size(), [&](int64_t count, const auto& work) { return spread(group, count, work); });
      });
}

}  // namespace diptych::cli
