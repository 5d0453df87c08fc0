#pragma once

#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/strings.h"
#include "data/source.h"
#include "image/image.h"

namespace diptych {

struct FilterOptions {
  std::string keys, subset;
  std::string scores;  // A table that `data score` wrote, or one like it.
  std::optional<double> min_score, top_fraction;
  int64_t min_side = 0;
  std::optional<double> max_aspect_ratio;
  std::string duplicates;  // A table that `data duplicates` wrote.
  bool drops_duplicates = false;
};

// What becomes of a sample: the first of these that applies.
enum class Verdict : uint8_t {
  kUnusable,
  kNotInKeys,
  kNotInSubset,
  kUnscored,
  kLowScore,
  kSmall,
  kElongated,
  kInOtherSet,
  kDuplicate,
  kKept
};

// The rules that look at one sample alone. Threads may share them.
class Filters {
 public:
  Filters(FilterOptions options, const std::string& encoding);

  Verdict by_name(const Sample& sample) const;
  Verdict by_content(const Sample& sample, const std::string& sha256, const std::string& annotation) const;
  Verdict by_size(Size size) const;

  // The group of near-duplicates that the image is in. Negative if it is in none.
  int64_t group_of(const std::string& sha256) const;
  bool is_in_other_set(int64_t group) const { return shared_groups_.contains(group); }

  // Changes whenever a verdict may.
  std::string settings() const;

  // As "have a score below 0.25".
  std::string reason_for(Verdict verdict) const;

 private:
  void read_keys(const std::string& encoding);
  void read_scores(const std::string& encoding);
  void read_duplicates(const std::string& encoding);

  FilterOptions options_;
  std::vector<size_t> keys_;  // These four are sorted, and all but the subset are hashes.
  std::vector<std::array<uint64_t, 2>> subset_;
  std::vector<size_t> passing_, failing_;
  double lowest_passing_ = 0;
  std::unordered_map<size_t, int64_t> groups_;
  std::unordered_set<int64_t> shared_groups_;
};

}  // namespace diptych
