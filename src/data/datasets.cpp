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

std::optional<DatasetType> type_by_name(const std::string& address) {
  if (is_folder(address)) return list_shards(address).empty() ? std::nullopt : std::optional(DatasetType::kWebDataset);
  const std::string name = ascii_lower(address);
  if (has_table_ending(name)) return DatasetType::kCsv;
  if (!local_path(address) || has_shard_ending(name) || name.ends_with('}')) return DatasetType::kWebDataset;
  if (name.ends_with(".txt")) return DatasetType::kCsv;
  return std::nullopt;
}

DatasetType type_of(const PairsSpec& spec) {
  if (spec.type != DatasetType::kAuto) return spec.type;
  if (const std::optional<DatasetType> type = type_by_name(spec.address)) return *type;
  if (is_folder(spec.address)) return DatasetType::kCsv;
  if (ascii_lower(fs::path(spec.address).extension().string()).starts_with(".xls"))
    fail_usage(spec.address, " is a workbook. Save the sheet as CSV.");
  fail_usage("cannot tell from its name what ", spec.address, " is. Add --dataset-type csv or webdataset.");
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
  const DatasetType type = type_of(spec);
  if (type == DatasetType::kWebDataset) return open_shards(spec.address, spec.shards);
  if (type == DatasetType::kSynthetic) return synthetic_source(synthetic_size(spec));
  refuse_shard_options(spec);
  return is_folder(spec.address) ? open_captioned_folder(spec.address, spec.table.encoding)
                                 : open_table(spec.address, spec.table);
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

std::vector<std::unique_ptr<Source>> open_images(const std::vector<std::string>& addresses, const TableOptions& table) {
  std::vector<std::unique_ptr<Source>> sources;
  std::vector<Sample> files;
  const auto close_files = [&] {
    if (!files.empty()) sources.push_back(indexed_source(std::exchange(files, {})));
  };
  for (const std::string& address : addresses) {
    const std::optional<DatasetType> type = type_by_name(address);
    if (!type && is_folder(address)) {
      for (const std::string& path : list_folder_of_images(address).images) files.push_back(sample_of(path));
    } else if (type) {
      close_files();
      TableOptions images_alone = table;
      images_alone.caption_column = table.image_column;  // So that no row is left out for lack of a caption.
      sources.push_back(type == DatasetType::kCsv ? open_table(address, images_alone)
                                                  : open_shards(address, {.reading = {Annotation::kNone}}));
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
