#include "image/codecs/jpeg_huffman.h"

#include <algorithm>

namespace diptych::jpeg {
namespace {

// A symbol is a run of zeros and the length of a magnitude, four bits each. With no magnitude, only a run of 15 is a
// run.
HuffmanTable::Entry entry_of(int length, uint8_t symbol, bool is_dc) {
  const int run = symbol >> 4, size = symbol & 15;
  const bool ends_block = !is_dc && size == 0 && run != 15;
  return {.bits = static_cast<uint8_t>(length + size),
          .zeros = static_cast<uint8_t>(ends_block ? HuffmanTable::kEndOfBlock : run),
          .mask = static_cast<uint16_t>((1 << size) - 1)};
}

}  // namespace

// Codes count up, and double with each length. Those of a damaged table that do not fit in their length are left out.
HuffmanTable::HuffmanTable(const HuffmanSpec& spec, bool is_dc) {
  entries_.reserve(spec.symbols.size());
  int32_t code = 0;
  for (int length = 1; length <= 16; ++length, code *= 2) {
    offsets_[length] = static_cast<int32_t>(entries_.size()) - code;
    for (int i = 0; i < spec.counts[length - 1] && code < 1 << length && entries_.size() < spec.symbols.size(); ++i) {
      const Entry entry = entries_.emplace_back(entry_of(length, spec.symbols[entries_.size()], is_dc));
      if (const int spare = kShortBits - length; spare >= 0)
        std::fill_n(&short_codes_[code << spare], 1 << spare, entry);
      ++code;
    }
    ends_[length] = code << (16 - length);
  }
}

HuffmanTable::Entry HuffmanTable::long_code(uint64_t next) const {
  for (int length = kShortBits + 1; length <= 16; ++length) {
    if (next >> 48 < ends_[length]) return entries_[offsets_[length] + static_cast<int32_t>(next >> (64 - length))];
  }
  return {};
}

std::optional<PlainScan> unstuff(std::string_view data) {
  constexpr uint8_t kFirstRestart = 0xD0, kEndOfImage = 0xD9;
  PlainScan scan;
  scan.bytes.reserve(data.size() + PlainScan::kPadding);
  for (size_t at = data.find('\xFF'); at != std::string_view::npos && at + 1 < data.size(); at = data.find('\xFF')) {
    const auto marker = static_cast<uint8_t>(data[at + 1]);
    scan.bytes.append(data.substr(0, marker == 0 ? at + 1 : at));
    data.remove_prefix(at + 2);
    if (marker == 0) continue;
    if (marker != kEndOfImage && marker != kFirstRestart + scan.ends.size() % 8) break;
    scan.ends.push_back(scan.bytes.size());
    if (marker != kEndOfImage) continue;
    scan.bytes.append(PlainScan::kPadding, '\0');
    return scan;
  }
  return std::nullopt;
}

}  // namespace diptych::jpeg
