#include "data/collection.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/unicode.h"
#include "data/folders.h"
#include "data/indexed_source.h"
#include "data/labelled.h"
#include "data/samples.h"

namespace diptych {
namespace {

Collection with_classes(std::string kind, const PairsSpec& spec, const Layout& layout) {
  LabelledData data(spec, layout);
  const Strings names = data.class_names();
  return {std::move(kind), Annotation::kLabel, data.open({std::ssize(names), names}, {}), names};
}

// Of a table, or of Parquet with the images inside.
Collection with_captions_or_classes(const PairsSpec& spec, const Layout& layout, bool has_labels) {
  const std::string kind = layout.has_shards() ? "Parquet" : "table";
  const Layout without_folder{layout.shards, layout.tables};
  if (has_labels) return with_classes(kind, spec, without_folder);
  try {
    return {
        kind, Annotation::kCaption,
        layout.has_shards() ? open_shards(layout, spec, Annotation::kCaption) : open_tables(layout.tables, spec.table)};
  } catch (const MissingColumn& no_captions) {
    if (spec.table.names_caption_column) throw;
    try {
      return with_classes(kind, spec, without_folder);
    } catch (const MissingColumn&) {
      throw no_captions;
    }
  }
}

Collection open_folder(const PairsSpec& spec, const FolderListing& listing, bool reports_flaws) {
  std::vector<Sample> samples = with_captions(listing, spec.table.encoding, reports_flaws);
  const auto is_in_subfolder = [&](const fs::path& image) {
    return image.lexically_relative(listing.folder).has_parent_path();
  };
  Collection collection;
  const size_t captioned = samples.size() - std::ranges::count_if(samples, lacks_caption);
  if (2 * captioned < samples.size() && std::ranges::all_of(listing.images, is_in_subfolder)) {
    if (captioned > 0)
      log::warning("Only ", captioned, " of ", samples.size(),
                   " images have a caption, so the folders are taken for classes");
    collection = with_classes("class folders", spec, {.folder = listing.folder});
  } else if (captioned > 0) {
    collection = {"captioned folder", Annotation::kCaption, indexed_source(std::move(samples))};
  } else {
    collection = {"images", Annotation::kNone, indexed_source(std::move(samples))};
  }
  std::ranges::copy_if(listing.others, std::back_inserter(collection.other_files),
                       [](const std::string& file) { return !ascii_lower(file).ends_with(".txt"); });
  return collection;
}

int64_t samples_at_start(const std::string& shard, const ReadOptions& options) {
  constexpr int64_t kEnough = 100;
  int64_t count = 0;
  try {
    for (const auto parser = open_parser(shard, options); count < kEnough && parser->next();) ++count;
  } catch (const Error&) {
    return count;  // Reading it reports that.
  }
  return count;
}

// That which more samples have, in the first shard that has any.
Annotation annotation_in(std::span<const std::string> shards, const TableOptions& parts) {
  constexpr size_t kShardsTried = 10;
  if (parts.members.texts != MemberKeys().texts || !parts.members.json_texts.empty()) return Annotation::kCaption;
  for (const std::string& shard : shards | std::views::take(kShardsTried)) {
    const int64_t captions = samples_at_start(shard, {.annotation = Annotation::kCaption, .parts = parts});
    const int64_t labels = samples_at_start(shard, {.annotation = Annotation::kLabel, .parts = parts});
    if (captions + labels > 0) return labels > captions ? Annotation::kLabel : Annotation::kCaption;
  }
  return Annotation::kNone;
}

Collection open_tars(const PairsSpec& spec, const Layout& layout, bool has_labels) {
  const std::unique_ptr<ShardSource> images = open_shards(layout, spec, Annotation::kNone);
  const Strings names = images->class_names();
  const Annotation annotation =
      has_labels || !names.empty() ? Annotation::kLabel : annotation_in(images->shards(), spec.table);
  return {"shards", annotation, open_shards(layout, spec, annotation), names};
}

}  // namespace

bool Collection::is_annotated(const Sample& sample) const {
  return annotation == Annotation::kNone || sample.label >= 0 || !lacks_caption(sample);
}

std::string Collection::annotation_of(const Sample& sample) const {
  if (annotation != Annotation::kLabel) return sample.caption;
  return sample.label >= 0 && sample.label < std::ssize(class_names) ? class_names[sample.label]
                                                                     : std::to_string(sample.label);
}

std::string Collection::fault_of(const Sample& sample) const {
  if (!sample.read_error.empty()) return sample.read_error;
  if (!is_utf8(sample.caption)) return place_of(sample) + ": the caption is not valid UTF-8";
  if (is_annotated(sample)) return {};
  return concat(place_of(sample), " has no ", annotation == Annotation::kLabel ? "label" : "caption");
}

Collection open_collection(const CollectionOptions& options, bool reports_flaws) {
  PairsSpec spec{.address = options.address, .table = options.table, .purpose = options.purpose};
  spec.table.keeps_flawed_rows = true;
  spec.shards.reading.keeps_everything = options.keeps_everything;
  Layout layout = find_layout(spec.address, spec.purpose, spec.table);
  if (!layout.is_known()) layout = find_layout(spec.address, spec.purpose, spec.table, DatasetType::kCsv);
  if (layout.has_tars()) return open_tars(spec, layout, options.has_labels);
  if (layout.folder.empty()) return with_captions_or_classes(spec, layout, options.has_labels);

  if (options.has_labels && !layout.has_tables())
    fail_usage("--csv-label-key is for tables, and ", options.address, " is a folder");
  const FolderListing listing = list_folder_of_images(layout.folder);
  try {
    if (layout.has_tables() && (options.has_labels || !has_caption_files(listing)))
      return with_captions_or_classes(spec, layout, options.has_labels);
  } catch (const MissingColumn& error) {
    if (options.has_labels || options.table.names_caption_column) throw;
    log::warning("The folder is read without its metadata. ", error.what());
  }
  return open_folder(spec, listing, reports_flaws);
}

}  // namespace diptych
