#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/json.h"

// The three ways in which Hugging Face's `tokenizers` cuts a word into pieces.
namespace diptych {

class Subwords {
 public:
  // `pieces` are listed by id.
  Subwords(std::vector<std::string> pieces, const std::string& unknown);
  Subwords(const Subwords&) = delete;
  Subwords& operator=(const Subwords&) = delete;
  virtual ~Subwords() = default;

  // Appends the ids of `word`, which is UTF-8 and not empty.
  virtual void encode(std::string_view word, std::vector<int32_t>& ids) const = 0;

  std::optional<int32_t> find(std::string_view piece) const;
  int32_t size() const { return static_cast<int32_t>(pieces_.size()); }

 protected:
  int32_t unknown() const { return unknown_; }
  size_t longest() const { return longest_; }  // In bytes.

 private:
  std::vector<std::string> pieces_;
  std::unordered_map<std::string_view, int32_t> ids_;
  int32_t unknown_ = 0;
  size_t longest_ = 0;
};

// The `vocab` of a `tokenizer.json`, by id.
std::vector<std::string> pieces_in(const UnorderedJson& vocabulary);

// The longest piece first, again and again. A word that cannot be spelled so is unknown as a whole.
class WordPiece : public Subwords {
 public:
  using Subwords::Subwords;
  void encode(std::string_view word, std::vector<int32_t>& ids) const override;
};

// The pieces with the highest sum of scores.
class Unigram : public Subwords {
 public:
  Unigram(const UnorderedJson& model, const std::string& unknown);
  void encode(std::string_view word, std::vector<int32_t>& ids) const override;

 private:
  std::vector<double> scores_;
  double unknown_score_ = 0;
};

// Characters, merged in the order of a list. Neighbours that are unknown count as one.
class MergeList : public Subwords {
 public:
  MergeList(const UnorderedJson& model, const std::string& unknown);
  void encode(std::string_view word, std::vector<int32_t>& ids) const override;

 private:
  struct Merge {
    int32_t rank = INT32_MAX, id = 0;
  };
  static int64_t key(int32_t left, int32_t right) { return int64_t{left} << 32 | right; }

  std::unordered_map<int64_t, Merge> merges_;
};

}  // namespace diptych
