#include "text/bpe.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <functional>
#include <span>
#include <unordered_map>

#include "base/bytes.h"
#include "base/resources.h"
#include "base/unicode.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr int32_t kEndOfWord = 256;
constexpr int32_t kLongestWordWithoutHeap = 32;
constexpr int kTableBits = 17;  // 37% full, and 1 MB, so that it stays in the L2 cache.

uint32_t pair_key(int32_t left, int32_t right) { return static_cast<uint32_t>(left) << 16 | right; }

std::string gunzip(std::string_view bytes) {
  std::string text(ByteReader(bytes, bytes.size() - 4).read<uint32_t>(), '\0');
  z_stream stream{};
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(text.data());
  stream.avail_out = static_cast<uInt>(text.size());
  const bool whole = inflateInit2(&stream, 16 + MAX_WBITS) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  if (!whole) fail("the vocabulary is damaged");
  return text;
}

}  // namespace

BytePairEncoder::BytePairEncoder(std::string_view gzipped_vocabulary, int32_t merges) : merges_(1 << kTableBits) {
  // The file spells a byte that prints as itself, and the others as the characters from U+0100 on. Ids follow that
  // order.
  std::unordered_map<std::string, int32_t> ids(2 * static_cast<size_t>(merges));
  int32_t next_id = 0;
  char32_t next_stand_in = 0x100;
  for (const bool printing : {true, false}) {
    for (char32_t byte = 0; byte < 256; ++byte) {
      if (printing != ((byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD))) continue;
      std::string spelling;
      append_utf8(spelling, printing ? byte : next_stand_in++);
      ids[spelling] = next_id;
      ids[spelling + "</w>"] = next_id + kEndOfWord;
      byte_names_[next_id] = spelling;
      byte_ids_[byte] = next_id++;
    }
  }

  const std::string text = gunzip(gzipped_vocabulary);
  const std::vector<std::string_view> lines = split(text, "\n");
  for (int32_t i = 0; i < merges; ++i) {
    const std::string_view line = lines.at(i + 1);  // After a header line.
    const std::string left(line.substr(0, line.find(' ')));
    const std::string right(line.substr(left.size() + 1));
    const int32_t id = 2 * kEndOfWord + i;
    merges_[slot_of(ids.at(left), ids.at(right))] = {.pair = pair_key(ids.at(left), ids.at(right)), .id = id};
    pairs_.push_back(pair_key(ids.at(left), ids.at(right)));
    ids[left + right] = id;
  }
}

size_t BytePairEncoder::slot_of(int32_t left, int32_t right) const {
  const uint32_t pair = pair_key(left, right);
  size_t slot = (pair * 0x9E3779B1U) >> (32 - kTableBits);
  while (merges_[slot].id != kNoMerge && merges_[slot].pair != pair) slot = (slot + 1) % (1 << kTableBits);
  return slot;
}

// The symbols are a linked list. The merges that are open to them are kept in a heap, so that a word of n bytes costs
// n log n, unless the word is so short that looking through them is quicker.
void BytePairEncoder::encode(std::string_view word, std::vector<int32_t>& ids) const {
  struct Symbol {
    int32_t id, previous, next;
    int32_t merged;  // What it and the next would become.
  };
  thread_local std::vector<Symbol> storage;
  thread_local std::vector<int64_t> heap;  // A merged id above the place of its left symbol: the leftmost goes first.
  const auto size = static_cast<int32_t>(word.size());
  if (storage.size() < word.size()) storage.resize(word.size());
  const std::span<Symbol> symbols(storage.data(), word.size());
  for (int32_t i = 0; i < size; ++i)
    symbols[i] = {byte_ids_[static_cast<unsigned char>(word[i])], i - 1, i + 1, kNoMerge};
  symbols.back().id += kEndOfWord;

  const bool has_heap = size > kLongestWordWithoutHeap;
  const auto refresh = [&](int32_t i) {
    Symbol& symbol = symbols[i];
    symbol.merged = symbol.next == size ? kNoMerge : merged_id(symbol.id, symbols[symbol.next].id);
    if (!has_heap || symbol.merged == kNoMerge) return;
    heap.push_back(int64_t{symbol.merged} << 32 | i);
    std::ranges::push_heap(heap, std::greater());
  };
  // Where the next merge is. If there is none, the symbol there says so.
  const auto first_merge = [&]() -> int32_t {
    if (!has_heap) return std::ranges::min_element(symbols, {}, &Symbol::merged) - symbols.begin();
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater());
      const auto merged = static_cast<int32_t>(heap.back() >> 32), i = static_cast<int32_t>(heap.back());
      heap.pop_back();
      if (symbols[i].merged == merged) return i;  // Otherwise one of the two has changed since.
    }
    return 0;
  };
  for (int32_t i = 0; i < size; ++i) refresh(i);
  for (int32_t i = first_merge(); symbols[i].merged != kNoMerge; i = first_merge()) {
    Symbol& left = symbols[i];
    Symbol& right = symbols[left.next];
    right.merged = kNoMerge;
    left.id = left.merged;
    left.next = right.next;
    if (left.next < size) symbols[left.next].previous = i;
    if (left.previous >= 0) refresh(left.previous);
    refresh(i);
  }
  for (int32_t i = 0; i < size; i = symbols[i].next) ids.push_back(symbols[i].id);
}

std::string BytePairEncoder::spelling(int32_t id) const {
  if (id >= 2 * kEndOfWord) {
    const uint32_t pair = pairs_.at(id - 2 * kEndOfWord);
    return spelling(static_cast<int32_t>(pair >> 16)) + spelling(static_cast<int32_t>(pair & 0xFFFF));
  }
  const auto byte = static_cast<char>(std::ranges::find(byte_ids_, id % kEndOfWord) - byte_ids_.begin());
  return id < kEndOfWord ? std::string{byte} : std::string{byte, ' '};
}

std::string BytePairEncoder::name(int32_t id, std::string_view between) const {
  if (id < 2 * kEndOfWord) return byte_names_.at(id % kEndOfWord) + (id < kEndOfWord ? "" : "</w>");
  const uint32_t pair = pairs_.at(id - 2 * kEndOfWord);
  return name(static_cast<int32_t>(pair >> 16)).append(between) + name(static_cast<int32_t>(pair & 0xFFFF));
}

const BytePairEncoder& clip_encoder() {
  static const BytePairEncoder instance(resource("bpe_simple_vocab_16e6.txt.gz"),
                                        Tokenizer::kStartOfText - 2 * kEndOfWord);
  return instance;
}

}  // namespace diptych
