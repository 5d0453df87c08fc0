#pragma once

#include <map>
#include <vector>

#include "data/shards/order.h"
#include "data/shards/reader.h"

namespace diptych {

struct ShardOptions {
  ReadOptions reading;
  bool resampled = false;                  // Draw shards with replacement instead of permuting them.
  std::vector<double> upsampling_factors;  // When resampled: the weight of each shard in each `::` part.
  bool checks_files = true;                // That they exist. If not, only the first is looked for.
};

// WebDataset shards, or Parquet files with the images inside.
class ShardSource : public Source {
 public:
  // There is a group of addresses for each `::` part of a pattern.
  ShardSource(const std::vector<Strings>& groups, const ShardOptions& options);
  ShardSource(const std::string& pattern, const ShardOptions& options);

  const ReadOptions& reading() const { return reading_; }
  bool is_parquet() const;

  // Of labelled shards. Empty if they have only numbers.
  Strings class_names() const;

  // Gives the classes of Parquet their numbers, before it is read.
  void set_labels(LabelNumbers labels) { reading_.labels = std::make_shared<LabelNumbers>(std::move(labels)); }

  void leave_members_apart() override { reading_.pairs_members = false; }

  std::span<const std::string> shards() const override { return addresses_; }

  // Known if `sizes.json` or `__len__` lies beside them.
  std::optional<int64_t> size() const override;

  // `size` unless it is stale, or else the sum of each shard's count. Empty unless they are all local.
  std::optional<int64_t> count(const Spread& spread) override;

  // Has more ranks than a window has shards index plain local tars ahead, after which they read them in one lane.
  void share_among(int64_t ranks, const Spread& spread) override;

  std::unique_ptr<SampleStream> in_order(const std::stop_token& stop) const override;
  std::unique_ptr<SampleStream> shard_in_order(size_t shard) const override;
  std::unique_ptr<SampleStream> shuffled(const Shuffle& shuffle, const std::stop_token& stop) const override;
  DataPosition start(int64_t ranks) const override;
  DataPosition adapt(const DataPosition& position, int64_t ranks, int64_t seed, int64_t epoch) const override;
  Fingerprint fingerprint() const override;
  int64_t activity() const override { return activity_; }
  bool converts_before_resize() const override { return true; }

 private:
  class Ordered;
  class Shuffled;

  int64_t lanes_for(int64_t ranks) const;

  std::atomic<int64_t> activity_ = 0;
  ReadOptions reading_;
  std::vector<std::string> addresses_;
  ShardOrder order_{0};
  bool was_counted_ = false;
  bool was_indexed_ = false;
  std::map<std::string, int64_t> counts_;  // By address, if `count` had to find them.
};

inline std::unique_ptr<Source> open_shards(const std::string& pattern, const ShardOptions& options) {
  return std::make_unique<ShardSource>(pattern, options);
}

}  // namespace diptych
