#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The entropy coding of a baseline JPEG (ITU T.81, annexes C and F).
namespace diptych::jpeg {

// As a file gives it: the number of codes of each length from 1 to 16, and their symbols in that order.
struct HuffmanSpec {
  std::span<const uint8_t> counts;
  std::span<const uint8_t> symbols;
};

class HuffmanTable {
 public:
  static constexpr int kEndOfBlock = 64;

  // What a code says of the next coefficient.
  struct Entry {
    uint8_t bits = 0;   // Of the code and of the magnitude after it. 0 if there is no such code.
    uint8_t zeros = 0;  // The coefficients to pass over first, or kEndOfBlock.
    uint16_t mask = 0;  // Of the magnitude.
  };

  HuffmanTable(const HuffmanSpec& spec, bool is_dc);

  // Both take the next bits of the scan, from the top of a word. Nearly all codes are short.
  Entry short_code(uint64_t next) const { return short_codes_[next >> (64 - kShortBits)]; }
  Entry long_code(uint64_t next) const;

 private:
  static constexpr int kShortBits = 10;  // 4 KB a table, so that a scan's four leave room in the L1 cache.

  std::array<Entry, 1 << kShortBits> short_codes_{};
  // By length: where its codes end, left-aligned in 16 bits, and what makes one of them a place in `entries_`.
  std::array<uint32_t, 17> ends_{};
  std::array<int32_t, 17> offsets_{};
  std::vector<Entry> entries_;
};

// A scan without its stuffed zeros and its markers, so that reading it needs no test for either.
struct PlainScan {
  // A block has at most 64 codes with magnitudes of 31 bits in all, and a reader loads up to two words ahead.
  static constexpr size_t kPadding = 64 * 4 + 16;

  std::string bytes;         // And then the padding.
  std::vector<size_t> ends;  // Of each restart interval.
};

// Empty unless `data` has only restart markers, in their order, up to the marker that ends the image.
std::optional<PlainScan> unstuff(std::string_view data);

// Reads one restart interval. The only branch that depends on the data is the one that ends a block, which is what
// makes it faster than libjpeg's.
class BlockReader {
 public:
  BlockReader(const PlainScan& scan, size_t interval)
      : next_(scan.bytes.data() + (interval == 0 ? 0 : scan.ends[interval - 1])),
        end_(scan.bytes.data() + scan.ends[interval]) {
    refill();
  }

  // Stores coefficient k of the zigzag order at `block[places[k]]`, unless it is 0. `places` has 128 entries, since k
  // overruns at the end of a block. False for a code that does not exist and beyond the end, and then the reader is
  // spent.
  [[gnu::always_inline]] bool read(const HuffmanTable& dc_table, const HuffmanTable& ac_table, const uint16_t* places,
                                   int16_t& dc, int16_t* block) {
    HuffmanTable::Entry entry = look_up(dc_table);
    if (entry.bits == 0) return false;
    dc = static_cast<int16_t>(dc + take(entry));
    block[0] = dc;
    for (size_t k = 1; k < 64; ++k) {
      entry = look_up(ac_table);
      if (entry.bits == 0) [[unlikely]]
        return false;
      k += entry.zeros;
      block[places[k]] = static_cast<int16_t>(take(entry));
    }
    return 8 * (end_ - next_) + static_cast<int64_t>(count_) >= 0;
  }

 private:
  // Leaves 56 bits at least. Those below `count_` are either zeros or already the right ones.
  [[gnu::always_inline]] void refill() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof(word));
    bits_ |= __builtin_bswap64(word) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }

  // The last code has left enough bits for this one, so the look-up does not wait for the refill.
  [[gnu::always_inline]] HuffmanTable::Entry look_up(const HuffmanTable& table) {
    HuffmanTable::Entry entry = table.short_code(bits_);
    refill();
    if (entry.bits == 0) [[unlikely]]
      entry = table.long_code(bits_);
    return entry;
  }

  // A magnitude whose first bit is 0 stands for a negative number.
  [[gnu::always_inline]] int32_t take(HuffmanTable::Entry entry) {
    const auto magnitude = static_cast<int32_t>(bits_ >> (64 - entry.bits)) & entry.mask;
    bits_ <<= entry.bits;
    count_ -= entry.bits;
    return magnitude - (entry.mask & ((2 * magnitude - entry.mask) >> 31));
  }

  const char* next_;
  const char* end_;
  uint64_t bits_ = 0;
  uint64_t count_ = 0;
};

}  // namespace diptych::jpeg
