#include <nlohmann/json.hpp>
#include <ranges>
#include <unordered_map>

#include "base/log.h"
#include "base/progress.h"
#include "base/secrets.h"
#include "data/collection.h"
#include "data/samples.h"
#include "data/shards/counts.h"
#include "data/tables/lists.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr int64_t kContextLength = 77;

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
    const bool may_repeat = !found.sample.origin.empty();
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

int64_t samples_at_start(const std::string& shard, Annotation annotation) {
  constexpr int64_t kEnough = 100;
  int64_t count = 0;
  try {
    for (ShardParser parser(shard, open_stream(shard), annotation); count < kEnough && parser.next();) ++count;
  } catch (const Error&) {
    return count;  // The check itself reports it.
  }
  return count;
}

// That which more samples have, in the first shard that has any.
Annotation annotation_in(std::span<const std::string> shards, bool has_class_names) {
  constexpr size_t kShardsTried = 10;
  if (has_class_names) return Annotation::kLabel;
  for (const std::string& shard : shards | std::views::take(kShardsTried)) {
    const int64_t captions = samples_at_start(shard, Annotation::kCaption);
    const int64_t labels = samples_at_start(shard, Annotation::kLabel);
    if (captions + labels > 0) return labels > captions ? Annotation::kLabel : Annotation::kCaption;
  }
  return Annotation::kNone;
}

// Returns the number of samples that training will be given, bad ones too, unless the shard breaks off.
std::optional<int64_t> check_shard(const std::string& shard, Annotation annotation, int64_t workers,
                                   Findings& findings) {
  std::optional<ShardParser> parser;
  int64_t count = 0;
  std::string fault;
  const auto next = [&]() -> std::optional<Sample> {
    try {
      if (!parser)
        parser.emplace(shard, in_context("shard " + shown_address(shard), [&] { return open_stream(shard); }),
                       annotation);
      return parser->next();
    } catch (const Error& error) {
      fault = error.what();
      return std::nullopt;
    }
  };
  inspect_each(next, workers, [&](const Inspected& found) {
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

Json check_shards(const CollectionOptions& options) {
  const ShardSource source(options.address, {});
  const Strings names = class_names_beside(options.address);
  const Collection collection{
      .kind = "shards", .annotation = annotation_in(source.shards(), !names.empty()), .class_names = names};
  Findings findings(collection, 0);
  std::map<fs::path, int64_t> counts;
  for (const std::string& shard : source.shards()) {
    const std::optional<int64_t> count = check_shard(shard, collection.annotation, options.workers, findings);
    if (const std::optional<fs::path> path = local_path(shard); path && count) counts[*path] = *count;
  }
  try {
    if (!counts.empty()) log::info("Wrote the counts to ", join_some(write_counts(counts), 3));
  } catch (const std::exception& error) {
    log::warning("The counts are not written: ", error.what());
  }
  return findings.json();
}

}  // namespace

Json check_data(const CollectionOptions& options) {
  if (type_by_name(options.address) == DatasetType::kWebDataset) return check_shards(options);
  const Collection collection = open_collection(options, /*reports_flaws=*/true);
  Findings findings(collection, collection.samples->size().value_or(0));
  const std::unique_ptr<SampleStream> stream = collection.samples->in_order({});
  inspect_each([&] { return stream->next(); }, options.workers, [&](const Inspected& found) { findings.add(found); });
  return findings.json();
}

}  // namespace diptych
