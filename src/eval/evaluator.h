#pragma once

#include "dist/group.h"
#include "eval/options.h"
#include "models/clip/clip.h"
#include "report/findings.h"

namespace diptych {

// The evaluation sets of a command. They are opened at once, so that a wrong path shows before any work is done.
// Results have open_clip's keys in its order, and are an empty object where there is no such set. The work is
// spread over the ranks, and each gets the whole result. `findings` refer to the evaluator's data.
class Evaluator {
 public:
  Evaluator(const EvalSets& sets, const LoaderOptions& loader, Group group = {});

  // As if `zeroshot_data` had named it.
  void add_zero_shot(ClassSet classes) {
    zero_shot_sets_.push_back({"zeroshot", std::move(classes), loader_.pixel_mode});
  }

  // As if `pairs` had named them.
  void add_pairs(std::unique_ptr<Source> pairs, std::optional<int64_t> count = std::nullopt);

  bool has_zero_shot() const { return !zero_shot_sets_.empty(); }
  bool has_pairs() const { return pairs_ != nullptr; }

  // On rank 0: changes with the set that a key of the results is measured on.
  int64_t digest_of_data(const std::string& key) const;

  Json zero_shot(const Clip& model, report::Findings* findings = nullptr) const;

  // open_clip's validation: ranks and recalls in both directions, then `clip_val_loss`, `epoch` and `num_samples`.
  // Rows with the same image file count as one image with several captions, of which the best-ranked one counts.
  Json retrieval(const Clip& model, int64_t epoch, report::Findings* findings = nullptr) const;
  Json everything(const Clip& model, int64_t epoch, report::Findings* findings = nullptr) const;

 private:
  struct ZeroShotSet {
    std::string key;
    ClassSet classes;
    PixelMode pixel_mode;
  };

  LoaderOptions loader_;
  Group group_;
  std::vector<ZeroShotSet> zero_shot_sets_;
  std::unique_ptr<Source> pairs_;
  int64_t expected_pairs_ = 0;  // For showing progress; 0 if unknown.
  int64_t first_pair_ = 0;
};

}  // namespace diptych
