#pragma once

#include <unordered_map>

#include "dist/group.h"
#include "models/clip/clip.h"

namespace diptych {

// A tower's embeddings, by the ids that a Batch gives its pixels or its captions.
class FeatureTable {
 public:
  FeatureTable() = default;
  FeatureTable(const std::vector<int64_t>& ids, at::Tensor embeddings);

  bool empty() const { return rows_.empty(); }

  // Those of a batch's `ids`. `encode` makes any that the table lacks, as when a crop has come out a line smaller.
  at::Tensor of(const Batch& batch, const std::vector<uint64_t>& ids,
                const std::function<at::Tensor(const Batch&)>& encode) const;

 private:
  std::unordered_map<uint64_t, int64_t> rows_;
  at::Tensor embeddings_;
};

// What the towers that give a sample the same embedding in every epoch make of the training data.
struct FrozenFeatures {
  // A resume computes them again, so that it goes on to the bit. That must be quick beside the run.
  static constexpr int64_t kMostSamples = 100'000;

  FeatureTable images, texts;
};

// A collective. `loader` gives the pixels that training would.
FrozenFeatures compute_frozen_features(const Group& group, const Clip& model, const std::set<Tower>& towers,
                                       const Source& source, LoaderOptions loader);

}  // namespace diptych
