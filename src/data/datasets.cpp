#include "data/datasets.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/multiples.h"
#include "data/folders.h"
#include "data/indexed_source.h"
#include "data/samples.h"

namespace diptych {

PairsSpec on_rank(PairsSpec spec, int64_t rank) {
  spec.table.checks_files = spec.shards.checks_files = rank == 0;
  return spec;
}

Layout layout_of(const PairsSpec& spec) { return require_layout(spec.address, spec.purpose, spec.table, spec.type); }

std::unique_ptr<ShardSource> open_shards(const Layout& layout, const PairsSpec& spec, Annotation annotation) {
  ShardOptions options = spec.shards;
  options.reading.annotation = annotation;
  options.reading.parts = spec.table;
  return std::make_unique<ShardSource>(layout.shards, options);
}

void refuse_shard_options(const PairsSpec& spec) {
  if (spec.shards.resampled || !spec.shards.upsampling_factors.empty()) {
    fail_usage("--dataset-resampled and --train-data-upsampling-factors apply only to WebDataset shards");
  }
}

int64_t synthetic_size(const PairsSpec& spec) {
  refuse_shard_options(spec);
  if (!spec.num_samples) fail_usage("synthetic data needs --train-num-samples, or --val-num-samples for validation");
  if (!spec.address.empty()) log::warning(spec.address, " is not read, because the data is synthetic");
  return *spec.num_samples;
}

std::unique_ptr<Source> open_pairs(const PairsSpec& spec) {
  if (spec.type == DatasetType::kSynthetic) return synthetic_source(synthetic_size(spec));
  const Layout layout = layout_of(spec);
  if (layout.has_shards()) return open_shards(layout, spec, Annotation::kCaption);
  refuse_shard_options(spec);
  if (layout.folder.empty()) return open_tables(layout.tables, spec.table);
  const FolderListing listing = list_folder_of_images(layout.folder);
  if (layout.has_tables() && !has_caption_files(listing)) return open_tables(layout.tables, spec.table);
  return open_captioned_folder(listing, spec.table.encoding);
}

int64_t samples_per_epoch(const PairsSpec& spec, Source& source, int64_t samples_per_step, const Spread& spread) {
  if (!source.shards().empty()) {
    const std::optional<int64_t> count = spec.num_samples ? spec.num_samples : source.count(spread);
    if (!count) fail_usage("the number of samples in ", spec.address, " is unknown. Give it with --train-num-samples.");
    if (*count < samples_per_step) {
      log::warning("An epoch has ", counted(*count, "sample"), ", fewer than a batch, so samples may repeat in it");
    }
    return round_up(*count, samples_per_step);
  }
  const int64_t size = source.size().value_or(0);
  if (spec.num_samples && *spec.num_samples != size) {
    log::warning("--train-num-samples does not apply to a table: an epoch is its ", size, " rows, as in open_clip");
  }
  return size;
}

std::vector<std::unique_ptr<Source>> open_images(const std::vector<std::string>& addresses, const TableOptions& table,
                                                 Purpose purpose) {
  std::vector<std::unique_ptr<Source>> sources;
  std::vector<Sample> files;
  const auto close_files = [&] {
    if (!files.empty()) sources.push_back(indexed_source(std::exchange(files, {})));
  };
  for (const std::string& address : addresses) {
    const Layout layout = find_layout(address, purpose, table);
    if (!layout.folder.empty()) {
      for (const std::string& path : list_folder_of_images(layout.folder).images)
        files.push_back(sample_in_folder(layout.folder, path));
    } else if (layout.is_known()) {
      close_files();
      sources.push_back(layout.has_tables() ? open_tables(layout.tables, table, Annotation::kNone)
                                            : open_shards(layout, {.table = table}, Annotation::kNone));
    } else {
      if (!fs::exists(address)) fail("cannot find ", address);
      Sample& file = files.emplace_back(sample_of(address));
      // A glob takes in whatever has the ending, while the pipe of `<(command)` has none.
      if (has_image_ending(address) && is_special_file(address)) file.read_error = address + " is not a regular file";
    }
  }
  close_files();
  return sources;
}

}  // namespace diptych
