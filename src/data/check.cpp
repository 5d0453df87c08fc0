#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/log.h"
#include "base/progress.h"
#include "base/unicode.h"
#include "data/collection.h"
#include "data/samples.h"
#include "data/shards/counts.h"
#include "image/decode.h"
#include "image/formats.h"
#include "io/digest.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr int64_t kContextLength = 77;

struct Inspected {
  Sample sample;
  std::string fault;  // Names it. If this is not empty, the rest is not set.
  ImageFormat format = ImageFormat::kJpeg;
  Size size;
  int64_t digest = 0;  // Of the image's bytes.
};

Inspected inspect(Sample sample) {
  Inspected result{.fault = sample.read_error};
  try {
    if (!result.fault.empty()) return result;
    if (!is_utf8(sample.caption)) fail("the caption is not valid UTF-8");
    const std::string bytes = read_bytes(std::move(sample.image));
    result.format = require_format(bytes);
    result.size = decode_image(bytes, PixelMode::kAsSeen).size_in_file();
    result.digest = digest_of({bytes});
  } catch (const Error& error) {
    result.fault = concat(place_of(sample), ": ", error.what());
  }
  result.sample = std::move(sample);
  return result;
}

// How often each value was seen.
class Histogram {
 public:
  void add(int64_t value) { ++counts_[value]; }

  int64_t above(int64_t limit) const {
    int64_t count = 0;
    for (auto entry = counts_.upper_bound(limit); entry != counts_.end(); ++entry) count += entry->second;
    return count;
  }

  Json summary() const {
    if (counts_.empty()) return nullptr;
    auto median = counts_.begin();
    for (int64_t left = (above(-1) + 1) / 2 - median->second; left > 0; left -= median->second) ++median;
    return {{"min", counts_.begin()->first}, {"median", median->first}, {"max", counts_.rbegin()->first}};
  }

 private:
  std::map<int64_t, int64_t> counts_;
};

class Findings {
 public:
  Findings(const Collection& collection, int64_t expected)
      : collection_(collection), progress_("Checking", expected, "images") {}

  void add(const Inspected& found) {
    const Sample& sample = found.sample;
    progress_.set(++seen_);
    if (!found.fault.empty()) {
      bad.push_back(found.fault);
    } else if (!collection_.is_annotated(sample)) {
      unannotated.push_back(place_of(sample));
    } else {
      ++samples_;
      if (sample.label >= 0) ++classes_[sample.label];
      if (!sample.caption.empty()) tokens_.add(std::ssize(tokenizer_.encode(sample.caption)));
      add_image(found);
    }
  }

  Json json() const {
    const Strings& names = collection_.class_names;
    std::vector<Strings> duplicates;
    for (const auto& [digest, copies] : images_) {
      if (copies.size() > 1) duplicates.push_back(copies);
    }
    std::ranges::sort(duplicates);
    std::map<std::string, int64_t> classes, others;
    for (const auto& [label, count] : classes_)
      classes[label < std::ssize(names) ? names[label] : std::to_string(label)] += count;
    for (const std::string& file : collection_.other_files) ++others[ascii_lower(fs::path(file).extension().string())];
    return {{"kind", collection_.kind},
            {"samples", samples_},
            {"images", images_.size()},
            {"formats", formats_},
            {"width", widths_.summary()},
            {"height", heights_.summary()},
            {"caption_tokens", tokens_.summary()},
            {"captions_cut", tokens_.above(kContextLength)},
            {"classes", classes},
            {"other_files", others},
            {"duplicates", duplicates},
            {"unannotated", unannotated},
            {"bad", bad}};
  }

  Strings bad, unannotated;

 private:
  // One file with several captions is no duplicate.
  void add_image(const Inspected& found) {
    Strings& copies = images_[found.digest];
    if (copies.empty()) {
      ++formats_[std::string(to_name(kImageEndings, found.format))];
      widths_.add(found.size.width);
      heights_.add(found.size.height);
    }
    const bool may_repeat = !found.sample.origin.empty() || collection_.kind == "Parquet";
    if (!may_repeat || std::ranges::count(copies, found.sample.name) == 0) copies.push_back(found.sample.name);
  }

  const Collection& collection_;
  Progress progress_;
  Tokenizer tokenizer_{Tokenizer::kMaxCaptionBytes};
  int64_t seen_ = 0, samples_ = 0;
  std::unordered_map<int64_t, Strings> images_;
  std::map<int64_t, int64_t> classes_;
  std::map<std::string, int64_t> formats_;
  Histogram widths_, heights_, tokens_;
};

// Returns the number of samples that training will be given, bad ones too, unless the shard breaks off.
std::optional<int64_t> check_shard(const std::string& shard, const ReadOptions& options, int64_t workers,
                                   Findings& findings) {
  std::unique_ptr<ShardParser> parser;
  int64_t count = 0;
  std::string fault;
  const auto next = [&]() -> std::optional<Sample> {
    try {
      if (!parser) parser = open_parser(shard, options);
      return parser->next();
    } catch (const Error& error) {
      fault = error.what();
      return std::nullopt;
    }
  };
  map_samples(next, workers, inspect, [&](const Inspected& found) {
    findings.add(found);
    ++count;
  });
  if (!parser || !fault.empty()) {
    findings.bad.push_back(fault);
    return std::nullopt;
  }
  if (!parser->left_out().empty()) findings.unannotated.push_back(about_shard(shard, parser->left_out()));
  return count;
}

void check_shards(const ShardSource& source, const CollectionOptions& options, Findings& findings) {
  std::map<fs::path, int64_t> counts;
  for (const std::string& shard : source.shards()) {
    const std::optional<int64_t> count = check_shard(shard, source.reading(), options.workers, findings);
    if (const std::optional<fs::path> path = local_path(shard); path && count) counts[*path] = *count;
  }
  if (source.is_parquet() || is_hub_address(options.address)) return;
  try {
    if (!counts.empty()) log::info("Wrote the counts to ", join_some(write_counts(counts), 3));
  } catch (const std::exception& error) {
    log::warning("The counts are not written: ", error.what());
  }
}

}  // namespace

Json check_data(const CollectionOptions& options) {
  const Collection collection = open_collection(options, /*reports_flaws=*/true);
  Findings findings(collection, collection.samples->size().value_or(0));
  if (const auto* shards = dynamic_cast<const ShardSource*>(collection.samples.get())) {
    check_shards(*shards, options, findings);
  } else {
    const std::unique_ptr<SampleStream> stream = collection.samples->in_order({});
    map_samples([&] { return stream->next(); }, options.workers, inspect,
                [&](const Inspected& found) { findings.add(found); });
  }
  return findings.json();
}

}  // namespace diptych
