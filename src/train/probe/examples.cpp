#include "train/probe/examples.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <set>
#include <unordered_map>

#include "base/log.h"
#include "data/labelled.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/shared_batches.h"

namespace diptych {
namespace {

// Texts travel between ranks as bytes, each with a zero after it.
at::Tensor as_bytes(const Strings& texts) {
  std::string joined;
  for (const std::string& text : texts) joined.append(text, 0, text.find('\0')).push_back('\0');
  return view_of({reinterpret_cast<uint8_t*>(joined.data()), joined.size()}).clone();
}

void append_texts(const at::Tensor& bytes, Strings& texts) {
  const auto* first = static_cast<const char*>(bytes.const_data_ptr());
  for (int64_t at = 0; at < bytes.numel();) at += std::ssize(texts.emplace_back(first + at)) + 1;
}

// The rows in which a file is first under each of its classes.
std::vector<int64_t> distinct_rows(const std::vector<int64_t>& files, const Labels& labels, const Strings& names,
                                   const Classes& classes) {
  std::unordered_map<int64_t, int64_t> first_rows;
  std::set<std::pair<int64_t, int64_t>> seen;
  std::vector<int64_t> rows;
  Strings conflicts;
  for (int64_t row = 0; row < std::ssize(files); ++row) {
    if (!seen.emplace(files[row], labels[row]).second) continue;
    rows.push_back(row);
    const int64_t first = first_rows.try_emplace(files[row], row).first->second;
    if (first == row) continue;
    conflicts.push_back(concat(names[first], " as '", classes.title(labels[first]), "' and ", names[row], " as '",
                               classes.title(labels[row]), "'"));
  }
  if (!conflicts.empty())
    log::warning("The same picture is under two classes, and counts for both: ", join_some(conflicts, 10));
  return rows;
}

}  // namespace

Examples embed_examples(const Group& group, const Classifier& model, const Source& pictures, LoaderOptions loader,
                        double max_bad_fraction) {
  const at::NoGradGuard no_grad;
  const ClassifierConfig& config = model.config();
  const auto describe = [](const Batch& batch, const at::Tensor& features) {
    const std::vector<int64_t> files(batch.image_ids.begin(), batch.image_ids.end());
    return Results{features.new_zeros(batch.size() + std::ssize(batch.faults)),
                   features,
                   to_device(batch.labels, at::kCPU),
                   to_device(files, at::kCPU),
                   as_bytes(batch.names),
                   as_bytes(batch.faults)};
  };
  const at::Tensor no_features = to_device(std::vector<float>(), at::kCPU).view({0, config.outline().features});
  const auto embed = [&](const Batch& batch) {
    if (batch.size() == 0) return describe(batch, no_features);
    check_labels(batch.labels, batch.names, config.classes.count);
    const at::Tensor features = model.features(batch).cpu();
    if (!features.isfinite().all().item<bool>())
      fail("the model's features are not finite, from ", batch.names[0], " on");
    return describe(batch, features);
  };

  std::vector<at::Tensor> features{no_features};
  std::vector<int64_t> labels, files;
  Strings names, faults;
  const auto take = [&](const Results& round) {
    features.push_back(round[1]);
    std::ranges::copy(to_vector<int64_t>(round[2]), std::back_inserter(labels));
    std::ranges::copy(to_vector<int64_t>(round[3]), std::back_inserter(files));
    append_texts(round[4], names);
    append_texts(round[5], faults);
  };
  loader.leaves_bad_out = true;
  for_each_batch(group, pictures, model.feeding(loader), {"Embedding", pictures.size().value_or(0), "images"},
                 describe({}, no_features), embed, take);

  const size_t all = names.size() + faults.size();
  if (static_cast<double>(faults.size()) > max_bad_fraction * static_cast<double>(all)) {
    throw AgreedError(concat(faults.size(), " of ", all, " pictures cannot be read, more than --max-bad-fraction ",
                             max_bad_fraction, ". Mend the data or raise that flag. ", join_some(faults, 5)),
                      1);
  }
  if (!faults.empty()) log::warning("Left out of the head's fit: ", join_some(faults, 10));
  const at::Tensor rows = to_device(distinct_rows(files, labels, names, config.classes), at::kCPU);
  return {at::cat(std::exchange(features, {})).index_select(0, rows),
          to_device(labels, at::kCPU).index_select(0, rows)};
}

}  // namespace diptych
