#pragma once

#include "eval/options.h"
#include "models/clip.h"

namespace diptych {

// The evaluation sets of a command. They are opened at once, so that a wrong path shows before any work is done.
// Results have open_clip's keys in its order, and are an empty object where there is no such set.
class Evaluator {
 public:
  Evaluator(const EvalSets& sets, const LoaderOptions& loader);

  Json zero_shot(const Clip& model) const;
  Json retrieval(const Clip& model, int64_t epoch) const;
  Json everything(const Clip& model, int64_t epoch) const;

 private:
  struct ZeroShotSet {
    std::string key;
    ClassSet classes;
    PixelMode pixel_mode;
  };

  LoaderOptions loader_;
  std::vector<ZeroShotSet> zero_shot_sets_;
  std::unique_ptr<Source> pairs_;
  int64_t expected_pairs_ = 0;
};

}  // namespace diptych
