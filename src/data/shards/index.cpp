#include "data/shards/index.h"

#include <zlib.h>

#include <algorithm>

#include "base/protobuf.h"

namespace diptych {
namespace {

constexpr std::string_view kIndexSignature = "DIPTYCHI";

uint32_t checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string scan_shard(TarParser& parser, const std::function<void()>& on_sample) {
  std::string entries;
  int64_t samples = 0;
  for (uint64_t end = 0; const std::optional<Sample> sample = parser.next(); ++samples) {
    if (parser.is_unsorted()) fail("the members are not sorted");
    const TarExtent extent = parser.extent();
    for (const uint64_t number : {extent.offset - end, extent.size, uint64_t{held_bytes(*sample)}})
      entries += protobuf::varint(number);
    end = extent.offset + extent.size;
    on_sample();
  }
  const std::string left_out = parser.left_out();
  const std::string body = protobuf::varint(samples) + protobuf::varint(left_out.size()) + left_out + entries;
  std::string header(kIndexSignature);
  append_numbers(header, kShardIndexVersion, checksum_of(body));
  return header + body;
}

// Part of a tar file, made a whole archive by an end marker.
class ExtentStream : public ByteStream {
 public:
  ExtentStream(const std::string& address, const TarExtent& extent) : file_(open_stream(address)), left_(extent.size) {
    if (file_->skip(extent.offset) != extent.offset) fail("the file is truncated");
  }

  size_t read(char* out, size_t count) override {
    if (left_ == 0) {
      count = std::min(count, zeros_left_);
      std::fill_n(out, count, '\0');
      zeros_left_ -= count;
      return count;
    }
    const size_t got = file_->read(out, std::min<uint64_t>(count, left_));
    if (got == 0) fail("the file is truncated");
    left_ -= got;
    return got;
  }

  uint64_t skip(uint64_t count) override {
    const uint64_t skipped = file_->skip(std::min(count, left_));
    left_ -= skipped;
    return skipped;
  }

 private:
  std::unique_ptr<ByteStream> file_;
  uint64_t left_;
  size_t zeros_left_ = 2 * kTarBlockBytes;
};

}  // namespace

ShardIndex::ShardIndex(TarParser& parser, const std::function<void()>& on_sample)
    : ShardIndex(scan_shard(parser, on_sample)) {}

ShardIndex::ShardIndex(std::string bytes) : bytes_(std::move(bytes)) {
  ByteReader header(bytes_);
  if (header.take(kIndexSignature.size()) != kIndexSignature || header.read<uint32_t>() != kShardIndexVersion)
    fail("it is not an index of version ", kShardIndexVersion);
  if (const auto checksum = header.read<uint32_t>(); checksum != checksum_of(header.rest()))
    fail("the index is damaged");
  cursor_ = bytes_.size() - header.rest().size();
  samples_ = static_cast<int64_t>(read_varint());
  const uint64_t length = read_varint();
  left_out_ = ByteReader(bytes_, cursor_).take(length);
  cursor_ += length;
}

std::optional<ShardIndex::Entry> ShardIndex::next() {
  if (cursor_ == bytes_.size()) return std::nullopt;
  const Entry entry{.extent = {.offset = end_of_last_ + read_varint(), .size = read_varint()},
                    .held_bytes = read_varint()};
  end_of_last_ = entry.extent.offset + entry.extent.size;
  return entry;
}

uint64_t ShardIndex::read_varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && cursor_ < bytes_.size(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes_[cursor_++]);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail("the index is damaged");
}

size_t held_bytes(const Sample& sample) {
  const auto* bytes = std::get_if<std::string>(&sample.image);
  return sample.caption.size() + (bytes != nullptr ? bytes->size() : 0);
}

Sample read_sample_at(const std::string& address, const TarExtent& extent, const ReadOptions& options) {
  const auto open = [&] {
    return std::make_unique<TarReader>(std::make_unique<ExtentStream>(address, extent), extent.size);
  };
  TarParser parser(address, in_context("shard " + address, open), options);
  return parser.next().value_or(Sample());  // A parser fails rather than give no sample at all.
}

}  // namespace diptych
