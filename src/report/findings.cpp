#include "report/findings.h"

#include <algorithm>

namespace diptych::report {

std::vector<ClassScore> Predictions::by_class() const {
  std::vector<ClassScore> scores(classes.count);
  for (const Prediction& row : rows) {
    ClassScore& score = scores[row.label];
    score = {row.label, score.right + (row.guess == row.label ? 1 : 0), score.samples + 1};
  }
  std::erase_if(scores, [](const ClassScore& score) { return score.samples == 0; });
  std::ranges::stable_sort(scores, {}, &ClassScore::accuracy);
  return scores;
}

}  // namespace diptych::report
