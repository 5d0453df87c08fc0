#include "train/tuning/frozen_features.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include "device/transfer.h"
#include "eval/shared_batches.h"

namespace diptych {

FeatureTable::FeatureTable(const std::vector<int64_t>& ids, at::Tensor embeddings)
    : embeddings_(std::move(embeddings)) {
  for (int64_t row = 0; row < std::ssize(ids); ++row) rows_.emplace(ids[row], row);
}

at::Tensor FeatureTable::of(const Batch& batch, const std::vector<uint64_t>& ids,
                            const std::function<at::Tensor(const Batch&)>& encode) const {
  std::vector<int64_t> rows, missing;
  for (const uint64_t id : ids) {
    const auto found = rows_.find(id);
    if (found == rows_.end()) missing.push_back(std::ssize(rows));
    rows.push_back(found == rows_.end() ? 0 : found->second);
  }
  at::Tensor known = embeddings_.index_select(0, to_device(rows, embeddings_.device()));
  if (missing.empty()) return known;
  return known.index_copy_(0, to_device(missing, known.device()), encode(batch.subset(missing)));
}

FrozenFeatures compute_frozen_features(const Group& group, const Clip& model, const std::set<Tower>& towers,
                                       const Source& source, LoaderOptions loader) {
  const at::NoGradGuard no_grad;
  const auto as_tensor = [](const std::vector<uint64_t>& ids) {
    return to_device(std::vector<int64_t>(ids.begin(), ids.end()), at::kCPU);
  };
  const at::Tensor no_ids = as_tensor({}),
                   no_rows = model.logit_scale().value().new_empty({0, model.config().embed_dim});
  const Results empty{no_ids, no_ids, no_rows, no_ids, no_rows};  // One for each sample, and then the towers'.
  const auto encode = [&](const Batch& batch) {
    Results results = empty;
    results[0] = no_ids.new_zeros(batch.size() + std::ssize(batch.faults));
    if (batch.size() > 0 && towers.contains(Tower::kImage)) {
      results[1] = as_tensor(batch.pixel_ids);
      results[2] = model.encode_images(batch);
    }
    if (batch.size() > 0 && towers.contains(Tower::kText)) {
      results[3] = as_tensor(batch.caption_ids());
      results[4] = model.encode_texts(batch.tokens);
    }
    return results;
  };
  std::vector<Results> columns;
  for (const at::Tensor& nothing : empty) columns.push_back({nothing});
  const auto take = [&](const Results& round) {
    for (size_t i = 1; i < round.size(); ++i) columns[i].push_back(round[i]);
  };
  loader.leaves_bad_out = true;
  loader.identifies_pixels = towers.contains(Tower::kImage);
  for_each_batch(group, source, std::move(loader), {"Embedding", source.size().value_or(0), "samples"}, empty, encode,
                 take);
  const auto table = [&](size_t i) {
    return FeatureTable(to_vector<int64_t>(at::cat(columns[i])), at::cat(columns[i + 1]));
  };
  return {table(1), table(3)};
}

}  // namespace diptych
