#include "data/collection.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "base/log.h"
#include "base/unicode.h"
#include "data/folders.h"
#include "data/indexed_source.h"
#include "data/labelled.h"
#include "data/samples.h"
#include "image/decode.h"
#include "io/digest.h"

namespace diptych {
namespace {

// Enough that threads seldom wait for the slowest image of a round.
constexpr int64_t kSamplesPerWorker = 32;

Collection with_classes(std::string kind, const PairsSpec& spec) {
  LabelledData data(spec);
  const Strings names = data.class_names();
  return {std::move(kind), Annotation::kLabel, data.open({std::ssize(names), names}, {}), names};
}

Collection open_folder(const std::string& folder, const std::string& encoding, bool reports_flaws) {
  const FolderListing listing = list_folder_of_images(folder);
  std::vector<Sample> samples = with_captions(listing, encoding, reports_flaws);
  const auto is_in_subfolder = [&](const fs::path& image) {
    return image.lexically_relative(folder).has_parent_path();
  };
  Collection collection;
  const size_t captioned = samples.size() - std::ranges::count_if(samples, lacks_caption);
  if (2 * captioned < samples.size() && std::ranges::all_of(listing.images, is_in_subfolder)) {
    if (captioned > 0)
      log::warning("Only ", captioned, " of ", samples.size(),
                   " images have a caption, so the folders are taken for classes");
    collection = with_classes("class folders", {.address = folder});
  } else if (captioned > 0) {
    collection = {"captioned folder", Annotation::kCaption, indexed_source(std::move(samples))};
  } else {
    collection = {"images", Annotation::kNone, indexed_source(std::move(samples))};
  }
  std::ranges::copy_if(listing.others, std::back_inserter(collection.other_files),
                       [](const std::string& file) { return !ascii_lower(file).ends_with(".txt"); });
  return collection;
}

void inspect(Inspected& result) try {
  result.fault = result.sample.read_error;
  if (!result.fault.empty()) return;
  if (!is_utf8(result.sample.caption)) fail("the caption is not valid UTF-8");
  const std::string bytes = read_bytes(result.sample.image);
  result.format = require_format(bytes);
  result.size = decode_image(bytes, PixelMode::kAsSeen).size();
  result.digest = digest_of({bytes});
} catch (const Error& error) {
  result.fault = concat(place_of(result.sample), ": ", error.what());
}

}  // namespace

bool Collection::is_annotated(const Sample& sample) const {
  return annotation == Annotation::kNone || sample.label >= 0 || !lacks_caption(sample);
}

Collection open_collection(const CollectionOptions& options, bool reports_flaws) {
  if (is_folder(options.address)) {
    if (options.has_labels) fail_usage("--csv-label-key is for tables, and ", options.address, " is a folder");
    return open_folder(options.address, options.table.encoding, reports_flaws);
  }
  PairsSpec spec{.address = options.address, .type = DatasetType::kCsv, .table = options.table};
  spec.table.keeps_flawed_rows = true;
  return options.has_labels ? with_classes("table", spec) : Collection{"table", Annotation::kCaption, open_pairs(spec)};
}

void inspect_each(const std::function<std::optional<Sample>()>& next, int64_t workers,
                  const std::function<void(Inspected)>& take) {
  for (bool has_more = true; has_more;) {
    std::vector<Inspected> round;
    while (has_more && std::ssize(round) < workers * kSamplesPerWorker) {
      std::optional<Sample> sample = next();
      has_more = sample.has_value();
      if (sample) round.push_back({std::move(*sample)});
    }
    std::atomic<size_t> taken = 0;
    std::vector<std::future<void>> threads(workers);
    for (std::future<void>& thread : threads) {
      thread = std::async(std::launch::async, [&] {
        for (size_t i = taken++; i < round.size(); i = taken++) inspect(round[i]);
      });
    }
    for (std::future<void>& thread : threads) thread.get();
    for (Inspected& result : round) take(std::move(result));
  }
}

}  // namespace diptych
