#include "eval/ranks.h"

#include <ATen/Parallel.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "device/transfer.h"

namespace diptych {
namespace {

int64_t rank_of(std::span<const float> scores, size_t best) {
  const float score = scores[best];
  return std::ranges::count_if(scores.first(best), [score](float other) { return other >= score; }) +
         std::ranges::count_if(scores.subspan(best), [score](float other) { return other > score; });
}

int64_t rank_in(std::span<const float> scores, std::span<const int64_t> ids, int64_t wanted) {
  size_t best = scores.size();
  for (size_t j = 0; j < scores.size(); ++j) {
    if (ids[j] == wanted && (best == scores.size() || scores[j] > scores[best])) best = j;
  }
  TORCH_CHECK(best < scores.size(), "no candidate has the id ", wanted);
  return rank_of(scores, best);
}

}  // namespace

std::vector<int64_t> counting_to(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

void check_finite(const at::Tensor& total) {
  if (!std::isfinite(total.item<double>())) fail("the model's embeddings are not finite, so they cannot be scored");
}

std::vector<int64_t> ranks_of_matches(const at::Tensor& queries, std::span<const int64_t> query_ids,
                                      const at::Tensor& candidates, std::span<const int64_t> candidate_ids,
                                      int64_t scores_per_band) {
  check_finite(queries.sum().add(candidates.sum()));
  const int64_t band_rows = std::max<int64_t>(1, scores_per_band / candidates.size(0));
  std::vector<int64_t> ranks(queries.size(0));
  for (int64_t first = 0; first < queries.size(0); first += band_rows) {
    const at::Tensor scores = queries.slice(0, first, first + band_rows).mm(candidates.t()).cpu();
    at::parallel_for(0, scores.size(0), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const std::span row(scores.const_data_ptr<float>() + i * scores.size(1), candidate_ids.size());
        ranks[first + i] = rank_in(row, candidate_ids, query_ids[first + i]);
      }
    });
  }
  return ranks;
}

std::vector<int64_t> ranks_of_labels(const at::Tensor& scores, std::span<const int64_t> labels) {
  std::vector<int64_t> ranks(labels.size());
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    ranks[i] = rank_of(std::span(scores.const_data_ptr<float>() + i * scores.size(1), scores.size(1)), labels[i]);
  }
  return ranks;
}

at::Tensor as_predictions(const at::Tensor& logits, std::span<const int64_t> labels, double scale) {
  const at::Tensor scores = logits.cpu();
  return at::stack({to_device(labels, at::kCPU).to(at::kFloat), scores.argmax(1).to(at::kFloat),
                    scores.mul(scale).softmax(1).amax(1)},
                   1)
      .flatten();
}

void add_predictions(const at::Tensor& packed, report::Predictions& set) {
  const std::vector<float> values = to_vector<float>(packed);
  for (size_t i = 0; i < values.size(); i += 3)
    set.rows.push_back({static_cast<int64_t>(values[i]), static_cast<int64_t>(values[i + 1]), values[i + 2]});
}

double recall_at(const std::vector<int64_t>& ranks, int64_t k) {
  const auto hits = std::ranges::count_if(ranks, [k](int64_t rank) { return rank < k; });
  return static_cast<double>(hits) / static_cast<double>(ranks.size());
}

}  // namespace diptych
