#include "data/pack/pack.h"

#include <cmath>

#include "base/disjoint_sets.h"
#include "base/log.h"
#include "base/multiples.h"
#include "base/progress.h"
#include "data/pack/parts.h"
#include "data/shards/counts.h"
#include "data/tables/lists.h"
#include "io/digest.h"
#include "io/new_folder.h"

namespace diptych {
namespace {

using Entries = std::vector<PackEntry>;

// Numbers the entries by their family: an image with its copies, its captions and its near-duplicates.
std::vector<size_t> families_of(const Entries& entries) {
  DisjointSets sets(entries.size());
  std::unordered_map<int64_t, size_t> by_digest, by_group;
  for (size_t i = 0; i < entries.size(); ++i) {
    sets.join(i, by_digest.emplace(entries[i].digest, i).first->second);
    if (entries[i].group >= 0) sets.join(i, by_group.emplace(entries[i].group, i).first->second);
  }
  std::vector<size_t> families(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) families[i] = sets.first_of(i);
  return families;
}

// Of each family the largest image stays, with all its captions.
void mark_duplicates(Entries& entries, const Filters& filters) {
  const std::vector<size_t> families = families_of(entries);
  std::vector<size_t> largest = families;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (size_t& best = largest[families[i]]; entries[i].pixels > entries[best].pixels) best = i;
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].name != entries[largest[families[i]]].name) entries[i].verdict = Verdict::kDuplicate;
    if (filters.is_in_other_set(entries[i].group)) entries[i].verdict = Verdict::kInOtherSet;
  }
}

// Whether each entry is held out. The choice goes by the images' bytes, and takes whole families.
std::vector<bool> choose_validation(const Entries& entries, const PackOptions& options) {
  std::vector<bool> is_held(entries.size());
  if (options.val_fraction == 0) return is_held;
  const std::vector<size_t> families = families_of(entries);
  std::map<uint64_t, size_t> by_draw;
  std::vector<size_t> images(entries.size());
  for (size_t i = 0; i < entries.size(); ++i)
    images[families[i]] +=
        by_draw.emplace(Random(Draw::kRowOrder, {options.seed, entries[i].digest}).bits(), families[i]).second ? 1 : 0;
  const auto wanted = static_cast<size_t>(std::lround(options.val_fraction * static_cast<double>(by_draw.size())));
  size_t held = 0;
  for (auto draw = by_draw.begin(); held < wanted; ++draw) {
    held += is_held[draw->second] ? 0 : images[draw->second];
    is_held[draw->second] = true;
  }
  if (held == 0 || held == by_draw.size())
    fail_usage("--val-fraction ", options.val_fraction, " of ", counted(by_draw.size(), "image"),
               " leaves one side empty");
  for (size_t i = 0; i < entries.size(); ++i) is_held[i] = is_held[families[i]];
  return is_held;
}

struct PlannedShard {
  fs::path name;
  size_t first_key;
  std::span<const PackEntry* const> entries;
};

class Packer {
 public:
  Packer(const PackOptions& options, int64_t ranks, const Spread& spread)
      : options_(options), ranks_(ranks), spread_(spread) {
    on_ranks(1, [&] {
      output_ = std::make_unique<NewFolder>(options.output);
      output_->scratch();
      output_->keep_scratch(true);
    });
    on_ranks(ranks, [&] { open(); });
  }

  void run() {
    const std::vector<int64_t> keys = prepare_parts();
    // What fails here would fail again, and after the end nothing is left to take up.
    if (output_) output_->keep_scratch(false);
    on_ranks(ranks_, [&] { plan(keys); });
    if (output_) output_->keep_scratch(true);
    write_shards();
    on_ranks(1, [&] { commit(); });
  }

 private:
  void on_ranks(int64_t count, const std::function<void()>& work) const {
    spread_(count, [&](int64_t /*rank*/) { return work(), 0; });
  }

  void open() {
    if (!fs::exists(scratch_))
      fail("the ranks do not all see ", options_.output, ". Put it on storage that they share.");
    filters_ = std::make_unique<Filters>(options_.filters, options_.input.table.encoding);
    CollectionOptions input = options_.input;
    input.keeps_everything = true;
    collection_ = open_collection(input);
    if (collection_.annotation == Annotation::kNone && !collection_.samples->shards().empty())
      fail(input.address,
           " has neither .txt captions nor .cls labels. Name its captions with --text-key or --json-text-key.");
    if (collection_.annotation == Annotation::kNone)
      fail(input.address,
           " has no .txt captions beside its images, and they are not all in class folders. Name a table of images and "
           "captions.");
    parts_ = std::make_unique<PackParts>(collection_, *filters_, options_, scratch_);
  }

  std::vector<int64_t> prepare_parts() {
    Progress progress("Checking", collection_.samples->size().value_or(0), "images");
    int64_t done = 0;
    return spread_(parts_->count(), [&](int64_t part) {
      return parts_->prepare(part, [&](int64_t samples) { progress.set(done += samples * ranks_); });
    });
  }

  void drop_judged() {
    std::erase_if(entries_, [&](const PackEntry& entry) {
      return entry.verdict != Verdict::kKept && ++dropped_[entry.verdict] > 0;
    });
  }

  void report_dropped(size_t total) const {
    for (const auto& [verdict, count] : dropped_) {
      if (verdict == Verdict::kUnusable) {
        log::warning("Left out ", count, " of ", total, " samples. `diptych data check` names them all.");
      } else {
        (verdict == Verdict::kUnscored ? log::warning<std::string> : log::info<std::string>)(concat(
            "Dropped ", count, " of ", total, " samples: ", filters_->reason_for(verdict)));
      }
    }
  }

  void plan(const std::vector<int64_t>& keys) {
    for (const int64_t key : keys) std::ranges::copy(parts_->entries_of(key), std::back_inserter(entries_));
    const size_t total = entries_.size();
    drop_judged();
    if (options_.filters.drops_duplicates) mark_duplicates(entries_, *filters_);
    drop_judged();
    report_dropped(total);
    if (entries_.empty())
      fail("no sample of ", options_.input.address,
           dropped_.size() == dropped_.count(Verdict::kUnusable) ? " can be used" : " passes the filters");

    const std::vector<bool> is_held = choose_validation(entries_, options_);
    for (const size_t i : Random(Draw::kRowOrder, {options_.seed}).permutation(entries_.size()))
      splits_[is_held[i] ? "val" : "train"].push_back(&entries_[i]);
    for (const auto& [split, part] : splits_) {
      const size_t count = shards_for(part.size());  // Their sizes differ by one at most.
      for (size_t i = 0, first = 0; i < count; first = part.size() * ++i / count)
        shards_.push_back({fs::path(split) / string_printf("%05zu.tar", i), first,
                           std::span(part).subspan(first, part.size() * (i + 1) / count - first)});
    }
    plan_key_ = digest_of({join(keys), concat(options_.seed, " ", python_repr(options_.val_fraction), " ",
                                              options_.samples_per_shard, " ", options_.filters.drops_duplicates)});
  }

  size_t shards_for(size_t samples) const {
    return ceil_div(static_cast<int64_t>(samples), options_.samples_per_shard);
  }
  fs::path scratch_file_of(size_t shard) const { return scratch_ / string_printf("%016lx-%zu.tar", plan_key_, shard); }

  void write_shards() const {
    Progress progress("Packing", std::ssize(shards_), "shards");
    spread_(std::ssize(shards_), [&](int64_t i) {
      progress.set(i);
      if (is_file(scratch_file_of(i))) return 0;
      TarWriter writer(scratch_file_of(i));
      for (size_t key = shards_[i].first_key; const PackEntry* entry : shards_[i].entries)
        parts_->copy(*entry, string_printf("%09zu", key++), writer);
      writer.commit();
      return 0;
    });
  }

  void commit() {
    std::map<fs::path, int64_t> counts;
    for (size_t i = 0; i < shards_.size(); ++i) {
      const fs::path path = *output_ / shards_[i].name;
      fs::rename(scratch_file_of(i), path);
      counts[path] = std::ssize(shards_[i].entries);
    }
    write_counts(counts);
    std::string names;
    for (const std::string& name : collection_.class_names) names += join(split_lines(name), " ") + "\n";
    if (!names.empty()) write_file_atomically(*output_ / kClassNamesFile, names);
    output_->commit();
    output_->keep_scratch(false);
    for (const auto& [split, part] : splits_) {
      log::info("Wrote ", counted(part.size(), "sample"), " in ", counted(shards_for(part.size()), "shard"), ": --",
                split, "-data ", (fs::path(options_.output) / split).string());
    }
  }

  const PackOptions& options_;
  int64_t ranks_;
  const Spread& spread_;
  fs::path scratch_ = NewFolder::scratch_of(options_.output);
  std::unique_ptr<NewFolder> output_;  // On rank 0.
  std::unique_ptr<Filters> filters_;
  Collection collection_;
  std::unique_ptr<PackParts> parts_;
  Entries entries_;
  std::map<Verdict, int64_t> dropped_;
  std::map<std::string, std::vector<const PackEntry*>> splits_;
  std::vector<PlannedShard> shards_;
  int64_t plan_key_ = 0;
};

}  // namespace

void pack_data(const PackOptions& options, int64_t ranks, const Spread& spread) {
  Packer(options, ranks, spread).run();
}

}  // namespace diptych
