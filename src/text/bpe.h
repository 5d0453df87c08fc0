#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace diptych {

// CLIP's byte-pair encoding. Ids 0-255 are bytes, 256-511 the same bytes at the end of a word, and each later id is
// one merge. A merge with a lower id applies first.
class BytePairEncoder {
 public:
  // Reads the first `merges` merges of a gzipped vocabulary.
  BytePairEncoder(std::string_view gzipped_vocabulary, int32_t merges);

  // Appends the ids of `word`, which is not empty.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

  // The bytes of an id, with a space after the end of a word.
  std::string spelling(int32_t id) const;

  // As a vocabulary file spells an id; and with a space in it, the merge that gives an id of 512 or more.
  std::string name(int32_t id, std::string_view between = "") const;

 private:
  static constexpr int32_t kNoMerge = INT32_MAX;

  struct Merge {
    uint32_t pair = 0;
    int32_t id = kNoMerge;  // Which marks a free slot.
  };

  size_t slot_of(int32_t left, int32_t right) const;
  int32_t merged_id(int32_t left, int32_t right) const { return merges_[slot_of(left, right)].id; }

  std::array<int32_t, 256> byte_ids_{};
  std::array<std::string, 256> byte_names_;  // By id.
  std::vector<Merge> merges_;                // A hash table with linear probing.
  std::vector<uint32_t> pairs_;              // What each merge joins.
};

const BytePairEncoder& clip_encoder();

}  // namespace diptych
