#include "data/shards/shards.h"

#include <algorithm>
#include <future>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "data/fingerprint.h"
#include "data/layouts/layout.h"
#include "data/shards/counts.h"
#include "data/shards/index_cache.h"
#include "data/shards/parquet_parser.h"
#include "data/shards/window.h"
#include "data/tables/lists.h"

namespace diptych {
namespace {

// Looking for each of a great many shards would hold the start up on a network file system.
constexpr size_t kShardsCheckedAtStart = 10'000;
// The shards of one window are indexed side by side as it opens, which keeps this many ranks at work.
constexpr int64_t kRanksThatIndexInPassing = ShardOrder::kShardsPerWindow;

void check_files_exist(std::span<const std::string> addresses, size_t most) {
  std::vector<std::string> missing;
  for (const std::string& address : addresses.first(std::min(addresses.size(), most))) {
    const std::optional<fs::path> path = local_path(address);
    if (std::error_code ignored; path && !fs::exists(*path, ignored)) missing.push_back(address);
  }
  if (missing.empty()) return;
  const bool wildcard = missing[0].find('*') != std::string::npos;
  fail("cannot find the shard ", join_some(missing, 5),
       wildcard ? ". Name shards with braces, as in {000..127}.tar." : "");
}

bool is_local(const std::string& address) { return local_path(address).has_value(); }

bool is_seekable(const std::string& address) { return is_local(address) && ascii_lower(address).ends_with(".tar"); }

}  // namespace

class ShardSource::Ordered : public SampleStream {
 public:
  Ordered(const ShardSource& source, std::span<const std::string> shards, std::stop_token stop)
      : source_(source), shards_(shards), stop_(std::move(stop)) {}

  std::optional<Sample> next() override {
    while (true) {
      if (std::optional<Sample> sample = reader_ ? reader_->next() : std::nullopt) return sample;
      reader_.reset();
      if (opened_ == shards_.size()) return std::nullopt;
      reader_.emplace(shards_[opened_++], source_.reading_, stop_);
    }
  }

 private:
  const ShardSource& source_;
  std::span<const std::string> shards_;
  std::stop_token stop_;
  size_t opened_ = 0;
  std::optional<ShardReader> reader_;
};

class ShardSource::Shuffled : public SampleStream {
 public:
  Shuffled(const ShardSource& source, const Shuffle& shuffle, std::stop_token stop)
      : source_(source), shuffle_(shuffle), stop_(std::move(stop)), position_(shuffle.start) {}

  std::optional<Sample> next() override {
    advance();
    return window_->take();
  }

  void skip(int64_t count) override {
    for (; count > 0; --count) advance();
  }

  Position position() const override { return position_; }
  Spares spares() const override { return window_->spares(); }

 private:
  using Opened = std::pair<std::unique_ptr<ShardWindow>, bool>;  // And whether it has drawn a sample at the position.

  // A window whose shards give no samples is an error, so this ends.
  void advance() {
    for (bool has_drawn = window_ && window_->advance(); !has_drawn;) {
      if (window_) position_ = {.window = position_.window + shuffle_.deal.lanes, .offset = 0};
      window_.reset();
      std::tie(window_, has_drawn) = coming_.valid() ? coming_.get() : open_window(position_);
    }
    ++position_.offset;
    ++given_;
    // Opening a window takes seconds, and among many ranks some would be doing it, and holding all up, in every step.
    if (const auto left = window_->left(); left && !coming_.valid() && given_ + *left < shuffle_.wanted) {
      coming_ = std::async(std::launch::async, &Shuffled::open_window, this,
                           Position{position_.window + shuffle_.deal.lanes});
    }
  }

  Opened open_window(Position position) const {
    std::vector<std::string> shards;
    for (const int64_t shard : source_.order_.window(shuffle_.seed, shuffle_.epoch, shuffle_.deal, position.window)) {
      shards.push_back(source_.addresses_.at(shard));
    }
    ReadOptions reading = source_.reading_;
    reading.is_own = shuffle_.deal.lanes > 1;
    const auto count = [&counts = source_.counts_](const std::string& address) {
      return counts.contains(address) ? counts.at(address) : listed_count(address);
    };
    const std::initializer_list<int64_t> key{shuffle_.seed, shuffle_.epoch, position.window};
    auto window = std::make_unique<ShardWindow>(std::move(shards), reading, count, key, stop_);
    for (int64_t given = 0; given < position.offset && window->advance();) ++given;
    const bool has_drawn = window->advance();
    return {std::move(window), has_drawn};
  }

  const ShardSource& source_;
  Shuffle shuffle_;
  std::stop_token stop_;
  Position position_;
  int64_t given_ = 0;
  std::unique_ptr<ShardWindow> window_;
  std::future<Opened> coming_;
};

ShardSource::ShardSource(const std::vector<Strings>& groups, const ShardOptions& options) : reading_(options.reading) {
  reading_.activity = &activity_;
  const MemberKeys& keys = reading_.parts.members;
  if (keys.json_weights.size() > keys.json_texts.size())
    fail_usage("--json-text-key-probs has ", keys.json_weights.size(), " numbers, and --json-text-key has ",
               counted(keys.json_texts.size(), "key"));
  const std::vector<double>& factors = options.upsampling_factors;
  if (!factors.empty() && !options.resampled) fail_usage("--train-data-upsampling-factors needs --dataset-resampled");
  if (!factors.empty() && factors.size() != groups.size()) {
    fail_usage("there are ", factors.size(), " upsampling factors for ", groups.size(), " '::'-separated sources");
  }
  if (!factors.empty() && std::ranges::max(factors) <= 0) fail_usage("every upsampling factor is 0");
  std::vector<double> weights;
  for (size_t group = 0; group < groups.size(); ++group) {
    std::ranges::copy(groups[group], std::back_inserter(addresses_));
    if (options.resampled) weights.resize(addresses_.size(), factors.empty() ? 1 : factors[group]);
  }
  check_files_exist(addresses_, options.checks_files ? kShardsCheckedAtStart : 1);
  order_ = ShardOrder(std::ssize(addresses_), weights);
  if (is_parquet()) settle_columns(addresses_[0], reading_);
}

ShardSource::ShardSource(const std::string& pattern, const ShardOptions& options)
    : ShardSource(find_shards(pattern, Purpose::kAny), options) {}

bool ShardSource::is_parquet() const { return has_parquet_ending(addresses_[0]); }

Strings ShardSource::class_names() const {
  return is_parquet() ? parquet_class_names(addresses_, reading_) : class_names_beside(addresses_);
}

std::optional<int64_t> ShardSource::size() const { return listed_total(addresses_); }

std::optional<int64_t> ShardSource::count(const Spread& spread) {
  was_counted_ = true;
  // One rank looks, so that all go the same way.
  const auto listed = [&](int64_t /*first*/) { return checked_total(addresses_, reading_).value_or(-1); };
  if (const int64_t total = spread(1, listed)[0]; total >= 0) return total;
  if (!std::ranges::all_of(addresses_, is_local)) return std::nullopt;
  Progress progress("Counting (--train-num-samples skips this)", std::ssize(addresses_), "shards");
  const std::vector<int64_t> counts = spread(std::ssize(addresses_), [&](int64_t i) {
    progress.set(i);
    const auto [samples, is_whole] = count_samples(addresses_[i], reading_, addresses_.size());
    return is_whole ? samples : -(samples + 1);
  });
  // One that breaks off has lost a sample at least, and is taken to have had as many as the shortest whole one.
  const int64_t shortest = std::ranges::min(counts, {}, [](int64_t count) { return count < 0 ? INT64_MAX : count; });
  int64_t total = 0;
  for (size_t i = 0; i < counts.size(); ++i)
    total += counts_[addresses_[i]] = counts[i] < 0 ? std::max(-counts[i], shortest) : counts[i];
  return total;
}

void ShardSource::share_among(int64_t ranks, const Spread& spread) {
  if (ranks <= kRanksThatIndexInPassing || !std::ranges::all_of(addresses_, is_seekable)) return;
  Progress progress("Indexing", std::ssize(addresses_), "shards");
  const std::vector<int64_t> are_plain = spread(std::ssize(addresses_), [&](int64_t i) {
    progress.set(i);
    return cache_index(addresses_[i], reading_);
  });
  was_indexed_ = std::ranges::count(are_plain, 0) == 0;
  const auto sees_first = [&](int64_t /*rank*/) { return is_index_cached(addresses_[0], reading_); };
  if (const int64_t blind = std::ranges::count(spread(ranks, sees_first), 0); blind > 0 && blind < ranks) {
    log::warning(blind, " of ", ranks, " ranks do not find rank 0's indexes, so their machines each index every shard ",
                 "again. To avoid that, keep the shards and XDG_CACHE_HOME on storage that all machines share.");
  }
}

std::unique_ptr<SampleStream> ShardSource::in_order(const std::stop_token& stop) const {
  return std::make_unique<Ordered>(*this, addresses_, stop);
}

std::unique_ptr<SampleStream> ShardSource::shard_in_order(size_t shard) const {
  return std::make_unique<Ordered>(*this, std::span(addresses_).subspan(shard, 1), std::stop_token());
}

std::unique_ptr<SampleStream> ShardSource::shuffled(const Shuffle& shuffle, const std::stop_token& stop) const {
  return std::make_unique<Shuffled>(*this, shuffle, stop);
}

Fingerprint ShardSource::fingerprint() const { return fingerprint_of_shards(addresses_, reading_); }

DataPosition ShardSource::start(int64_t ranks) const { return ShardOrder::start({.lanes = lanes_for(ranks)}); }

DataPosition ShardSource::adapt(const DataPosition& position, int64_t ranks, int64_t seed, int64_t epoch) const {
  const int64_t lanes = lanes_for(ranks);
  if (lanes == position.deal.lanes) return position;
  log::warning("The shards were being read in ", position.deal.lanes, " lanes, and ", ranks, " ranks read them in ",
               lanes,
               ". Those that this epoch has not opened are dealt out anew; the rest of the open ones is passed over.");
  return order_.deal_anew(seed, epoch, position, lanes);
}

// Without `share_among`, this is how loader version 1 deals shards out, and so cannot change.
int64_t ShardSource::lanes_for(int64_t ranks) const {
  const bool shared = (was_counted_ || was_indexed_ || ranks <= kRanksThatIndexInPassing) &&
                      std::ranges::all_of(addresses_, is_seekable);
  return shared ? 1 : order_.most_lanes(ranks);
}

}  // namespace diptych
