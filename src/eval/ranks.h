#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "report/findings.h"

namespace diptych {

// 0 to `count` - 1.
std::vector<int64_t> counting_to(int64_t count);

// Given the sum of what is to be ranked. Every comparison with NaN is false, which would rank each answer first.
void check_finite(const at::Tensor& total);

// For each query, how many candidates come before the best of its right answers when they are sorted by dot product.
// A candidate is right if its id equals the query's. Equal scores keep the candidates' order, so a model that scores
// everything alike does no better than chance. Scores are made in bands, so memory is linear in the candidates.
std::vector<int64_t> ranks_of_matches(const at::Tensor& queries, std::span<const int64_t> query_ids,
                                      const at::Tensor& candidates, std::span<const int64_t> candidate_ids,
                                      int64_t scores_per_band = 1 << 24);

// The same for finite scores [queries, classes] on the CPU, of which one for each query is right.
std::vector<int64_t> ranks_of_labels(const at::Tensor& scores, std::span<const int64_t> labels);

// For finite `logits` [samples, classes], a tensor for `add_predictions`, which can travel between ranks.
at::Tensor as_predictions(const at::Tensor& logits, std::span<const int64_t> labels, double scale = 1);
void add_predictions(const at::Tensor& packed, report::Predictions& set);

// The share of `ranks` below `k`.
double recall_at(const std::vector<int64_t>& ranks, int64_t k);

}  // namespace diptych
