#include "data/shards/reader.h"

#include <cmath>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/patience.h"
#include "base/secrets.h"
#include "base/signals.h"

namespace diptych {
namespace {

constexpr double kFirstPauseSeconds = 0.5;
constexpr double kLongestPauseSeconds = 30;

}  // namespace

bool is_ending(const std::stop_token& stop) { return stop.stop_requested() || stop_signal() != 0; }

std::string about_shard(const std::string& address, const std::string& remark) {
  return concat("Shard ", shown_address(address), ": ", remark);
}

void warn_of_left_out(const std::string& address, const std::string& left_out, const ReadOptions& options) {
  if (left_out.empty()) return;
  (options.is_own ? log::write_on_any_rank : log::write)("WARNING", about_shard(address, left_out));
}

ShardReader::ShardReader(std::string address, const ReadOptions& options, std::stop_token stop)
    : address_(std::move(address)), options_(options), stop_(std::move(stop)) {
  try {
    if (address_.starts_with("pipe:")) started_ = open_stream(address_, stop_);
  } catch (const Error&) {
    started_.reset();  // The first attempt starts it again.
  }
}

std::optional<Sample> ShardReader::next() {
  for (int64_t failures = 0;; ++failures) {
    try {
      return attempt();
    } catch (const Error& error) {
      parser_.reset();
      if (local_path(address_) || failures == options_.retries) throw;
      // Slurm signals a job's commands and its ranks in no set order, so the pause comes before the question.
      pause(failures);
      if (is_ending(stop_)) throw;
      log::own_warning("Retry ", failures + 1, " of ", options_.retries, " from sample ", given_, ": ", error.what());
    }
  }
}

std::optional<Sample> ShardReader::attempt() {
  if (!parser_) {
    parser_ = open_parser(address_, options_, stop_, std::move(started_));
    std::string name;
    for (int64_t i = 0; i < given_; ++i) name = parse_next().value_or(Sample()).name;
    if (name != last_name_) fail(title(), " gave other samples when it was read again");
  }
  std::optional<Sample> sample = parse_next();
  if (sample) {
    ++given_;
    last_name_ = sample->name;
  } else {
    warn_of_left_out(address_, parser_->left_out(), options_);
  }
  return sample;
}

std::optional<Sample> ShardReader::parse_next() {
  if (stop_.stop_requested()) fail(title(), ": reading was cancelled");
  if (options_.activity != nullptr) ++*options_.activity;
  return parser_->next();
}

std::string ShardReader::title() const { return "shard " + shown_address(address_); }

void ShardReader::pause(int64_t failures) const {
  Patience patience(std::min(kLongestPauseSeconds, kFirstPauseSeconds * std::exp2(failures)));
  while (!is_ending(stop_) && !patience.runs_out()) std::this_thread::sleep_for(Patience::kNap);
}

}  // namespace diptych
