#pragma once

#include "data/shards/parser.h"

namespace diptych {

// Whether a read failed only because the job is ending, which is no fault of the shard.
bool is_ending(const std::stop_token& stop);

// `Shard ADDRESS: remark`, without secrets.
std::string about_shard(const std::string& address, const std::string& remark);

// `left_out` is a parser's, and may be empty.
void warn_of_left_out(const std::string& address, const std::string& left_out, const ReadOptions& options);

// The samples of one shard. A command or a server that fails is tried again after a pause, which doubles each time, and
// goes on at the same sample.
class ShardReader {
 public:
  // Starts a command at once, so that several can get going side by side. Only `next` fails.
  ShardReader(std::string address, const ReadOptions& options, std::stop_token stop);

  std::optional<Sample> next();

  const std::string& address() const { return address_; }
  int64_t given() const { return given_; }

 private:
  std::optional<Sample> attempt();
  std::optional<Sample> parse_next();
  std::string title() const;
  void pause(int64_t failures) const;

  std::string address_;
  ReadOptions options_;
  std::stop_token stop_;
  std::unique_ptr<ByteStream> started_;
  std::unique_ptr<ShardParser> parser_;
  int64_t given_ = 0;
  std::string last_name_;
};

}  // namespace diptych
