#include "data/shards/parser.h"

#include "base/secrets.h"
#include "data/shards/parquet_parser.h"
#include "data/shards/tar_parser.h"

namespace diptych {

std::string ReadOptions::key_for(const std::string& shard) const {
  std::string key = std::to_string(static_cast<int>(annotation));
  const MemberKeys& members = parts.members;
  if (has_parquet_ending(shard))
    return concat(key, "\n", parts.image_column, "\n", parts.caption_column, "\n", parts.label_column);
  if (members == MemberKeys()) return key;
  return concat(key, "\n", join(members.images, ";"), "\n", join(members.texts, ";"), "\n",
                join(members.json_texts, ";"));
}

ShardParser::ShardParser(const std::string& address, std::string needs)
    : address_(shown_address(address)), needs_(std::move(needs)) {}

void ShardParser::note_incomplete(const std::string& which) {
  if (incomplete_++ == 0) first_incomplete_ = which;
}

std::nullopt_t ShardParser::finish(std::string_view advice) const {
  if (complete_ + incomplete_ == 0) fail("shard ", address_, " has no samples");
  if (complete_ == 0)
    fail("no sample in shard ", address_, " has ", needs_, "; the first is ", first_incomplete_, advice);
  return std::nullopt;
}

std::string ShardParser::left_out() const {
  if (incomplete_ == 0) return {};
  return concat("left out ", incomplete_, " of ", complete_ + incomplete_, " samples that do not have ", needs_,
                "; the first is ", first_incomplete_);
}

std::unique_ptr<ShardParser> open_parser(const std::string& address, const ReadOptions& options,
                                         const std::stop_token& stop, std::unique_ptr<ByteStream> started) {
  if (has_parquet_ending(address)) return open_parquet_parser(address, options);
  if (!started) started = in_context("shard " + shown_address(address), [&] { return open_stream(address, stop); });
  return std::make_unique<TarParser>(address, std::move(started), options);
}

}  // namespace diptych
