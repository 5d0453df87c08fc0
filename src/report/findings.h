#pragma once

#include "data/classes.h"
#include "data/source.h"

// What an evaluation has found, sample by sample. A row is a sample's place in its source's stored order.
namespace diptych::report {

struct Prediction {
  int64_t label, guess;
  float confidence;  // The probability of the guess.
};

struct ClassScore {
  int64_t label = 0, right = 0, samples = 0;

  double accuracy() const { return static_cast<double>(right) / static_cast<double>(samples); }
};

struct Predictions {
  // The classes that have samples, the least accurate first.
  std::vector<ClassScore> by_class() const;

  std::string key;  // What the keys of the set's metrics start with.
  Classes classes;
  const Source* pictures = nullptr;
  std::vector<Prediction> rows;
};

// A query whose own answer did not come first.
struct Miss {
  int64_t row;                 // Of a picture with several captions, that of its best.
  int64_t rank;                // From 0.
  std::vector<int64_t> found;  // The first of the rows that came before it.
};

// One direction of retrieval.
struct Misses {
  static constexpr int64_t kMostKept = 24, kMostFound = 3;

  int64_t queries = 0, count = 0;
  std::vector<Miss> worst;
};

struct Findings {
  std::vector<Predictions> sets;
  const Source* pairs = nullptr;
  Misses of_captions, of_pictures;  // As the queries.
  std::vector<double> recalls;      // For each picture, the mean of R@1, R@5 and R@10 for it and for its captions.
};

}  // namespace diptych::report
