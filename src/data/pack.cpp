#include <cmath>
#include <nlohmann/json.hpp>
#include <span>
#include <unordered_set>

#include "base/json.h"
#include "base/log.h"
#include "base/multiples.h"
#include "base/progress.h"
#include "data/collection.h"
#include "data/samples.h"
#include "data/shards/counts.h"
#include "data/shards/tar.h"
#include "data/tables/lists.h"
#include "image/decode.h"
#include "image/encode.h"
#include "io/digest.h"
#include "io/new_folder.h"

namespace diptych {
namespace {

constexpr size_t kFaultsListed = 20;

std::vector<Inspected> usable_samples(const Collection& collection, const CollectionOptions& options) {
  std::vector<Inspected> usable;
  const int64_t size = collection.samples->size().value_or(0);
  Progress progress("Checking", size, "images");
  size_t left_out = 0;
  const std::unique_ptr<SampleStream> stream = collection.samples->in_order({});
  inspect_each([&] { return stream->next(); }, options.workers,
               [&](Inspected found) {
                 if (found.fault.empty() && !collection.is_annotated(found.sample)) {
                   found.fault = concat(place_of(found.sample), " has no ",
                                        collection.annotation == Annotation::kLabel ? "label" : "caption");
                 }
                 if (found.fault.empty()) {
                   usable.push_back(std::move(found));
                 } else if (left_out++ < kFaultsListed) {
                   log::warning("Left out: ", found.fault);
                 }
                 progress.set(static_cast<int64_t>(usable.size() + left_out));
               });
  if (usable.empty()) fail("no sample of ", options.address, " can be used");
  if (left_out > 0) log::warning("Left out ", left_out, " of ", size, " samples. `diptych data check` names them all.");
  return usable;
}

// The choice goes by the images' bytes, so copies of one and all its captions stay on one side.
std::unordered_set<int64_t> held_out_images(const std::vector<Inspected>& samples, const PackOptions& options) {
  std::map<uint64_t, int64_t> by_draw;
  for (const Inspected& found : samples)
    by_draw[Random(Draw::kRowOrder, {options.seed, found.digest}).bits()] = found.digest;
  const auto count = static_cast<size_t>(std::lround(options.val_fraction * static_cast<double>(by_draw.size())));
  if (options.val_fraction > 0 && (count == 0 || count == by_draw.size()))
    fail_usage("--val-fraction ", options.val_fraction, " of ", counted(by_draw.size(), "image"),
               " leaves one side empty");
  std::unordered_set<int64_t> held;
  for (auto entry = by_draw.begin(); held.size() < count; ++entry) held.insert(entry->second);
  return held;
}

// open_clip looks only for JPEG, PNG and WebP members.
void add_sample(TarWriter& shard, const std::string& key, const Inspected& found, const Classes& classes) {
  const Sample& sample = found.sample;
  const std::string bytes = read_bytes(sample.image);
  if (digest_of({bytes}) != found.digest) fail(sample.name, " changed while it was being packed");
  if (found.format == ImageFormat::kJpeg || found.format == ImageFormat::kPng || found.format == ImageFormat::kWebp) {
    shard.add(concat(key, ".", to_name(kImageEndings, found.format)), bytes);
  } else {
    shard.add(key + ".png", encode_png(to_rgb(decode_image(bytes, PixelMode::kAsSeen))));
  }
  if (sample.label >= 0) shard.add(key + ".cls", std::to_string(sample.label));
  shard.add(key + ".txt", sample.label >= 0 ? replace_all(classes.title(sample.label), "_", " ") : sample.caption);
  shard.add(key + ".json", Json{{"name", sample.name}}.dump(-1, ' ', false, Json::error_handler_t::replace));
}

// Returns the number of shards, whose sizes differ by one at most.
int64_t write_split(const NewFolder& output, const fs::path& split, std::span<const Inspected* const> samples,
                    const Classes& classes, int64_t most_per_shard) {
  const int64_t size = std::ssize(samples);
  const int64_t shards = ceil_div(size, most_per_shard);
  Progress progress("Packing " + split.string(), size, "samples");
  std::map<fs::path, int64_t> counts;
  for (int64_t shard = 0, next = 0; shard < shards; ++shard) {
    const fs::path path = output / (split / string_printf("%05ld.tar", shard));
    TarWriter writer(path);
    for (; next < size * (shard + 1) / shards; progress.set(++next), ++counts[path])
      add_sample(writer, string_printf("%09ld", next), *samples[next], classes);
    writer.commit();
  }
  write_counts(counts);
  return shards;
}

}  // namespace

void pack_data(const PackOptions& options) {
  const std::string& address = options.input.address;
  if (type_by_name(address) == DatasetType::kWebDataset) fail_usage(address, " is packed already");
  NewFolder output(options.output);
  const Collection collection = open_collection(options.input);
  if (collection.annotation == Annotation::kNone) {
    fail(address, " has no .txt captions beside its images, and they are not all in class folders. Name a table of ",
         "images and captions.");
  }
  const std::vector<Inspected> samples = usable_samples(collection, options.input);
  const std::unordered_set<int64_t> held = held_out_images(samples, options);
  std::map<std::string, std::vector<const Inspected*>> splits;
  for (const size_t i : Random(Draw::kRowOrder, {options.seed}).permutation(samples.size()))
    splits[held.contains(samples[i].digest) ? "val" : "train"].push_back(&samples[i]);

  const Classes classes{std::ssize(collection.class_names), collection.class_names};
  Strings lines;
  for (const auto& [split, part] : splits) {
    const int64_t shards = write_split(output, split, part, classes, options.samples_per_shard);
    lines.push_back(concat("Wrote ", counted(part.size(), "sample"), " in ", counted(shards, "shard"), ": --", split,
                           "-data ", (fs::path(options.output) / split).string()));
  }
  std::string names;
  for (const std::string& name : classes.names) names += join(split_lines(name), " ") + "\n";
  if (!names.empty()) write_file_atomically(output / kClassNamesFile, names);
  output.commit();
  for (const std::string& line : lines) log::info(line);
}

}  // namespace diptych
