#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <numeric>
#include <unordered_map>

#include "base/log.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/evaluator.h"
#include "eval/ranks.h"
#include "eval/shared_batches.h"
#include "losses/contrastive.h"
#include "losses/next_token.h"

namespace diptych {
namespace {

constexpr int64_t kBatchesBetweenLines = 100;

// Images or captions. Each has the number of its image as its id.
struct Side {
  at::Tensor embeddings;
  std::vector<int64_t> ids;
  std::vector<int64_t> rows;  // In the data set, where each is first.
};

// `ranks_of_matches`, with the queries shared out.
std::vector<int64_t> rank_all(const Group& group, const Side& queries, const Side& candidates) {
  const int64_t first = std::ssize(queries.ids) * group.rank() / group.size();
  const int64_t count = std::ssize(queries.ids) * (group.rank() + 1) / group.size() - first;
  std::vector<int64_t> own;
  together(group, [&] {
    own = ranks_of_matches(queries.embeddings.narrow(0, first, count), std::span(queries.ids).subspan(first, count),
                           candidates.embeddings, candidates.ids);
  });
  return to_vector<int64_t>(group.all_gather_uneven(to_device(own, at::kCPU)));
}

// The `ranks` are those of the `queries`. A miss stands for its right answer's row if that `is_by_answer`.
report::Misses misses_among(const Side& queries, const Side& candidates, const std::vector<int64_t>& ranks,
                            bool is_by_answer) {
  std::vector<int64_t> worst = counting_to(std::ssize(ranks));
  std::erase_if(worst, [&](int64_t query) { return ranks[query] == 0; });
  std::ranges::stable_sort(worst, std::greater(), [&](int64_t query) { return ranks[query]; });
  report::Misses misses{.queries = std::ssize(ranks), .count = std::ssize(worst)};
  for (const int64_t query : std::span(worst).first(std::min(misses.count, report::Misses::kMostKept))) {
    const at::Tensor scores = queries.embeddings.narrow(0, query, 1).mm(candidates.embeddings.t()).cpu()[0];
    report::Miss miss{queries.rows[query], ranks[query]};
    for (const int64_t candidate : to_vector<int64_t>(scores.argsort(/*stable=*/true, 0, /*descending=*/true))) {
      if (candidates.ids[candidate] == queries.ids[query]) {
        if (is_by_answer) miss.row = candidates.rows[candidate];
        break;
      }
      if (std::ssize(miss.found) < report::Misses::kMostFound) miss.found.push_back(candidates.rows[candidate]);
    }
    misses.worst.push_back(std::move(miss));
  }
  return misses;
}

// The embeddings of a data set, with each image once.
class Pairs {
 public:
  void add(const at::Tensor& images, const at::Tensor& texts, const std::vector<int64_t>& image_ids) {
    std::vector<int64_t> new_rows;
    for (int64_t row = 0; row < images.size(0); ++row) {
      const auto [entry, is_new] = image_numbers_.try_emplace(image_ids[row], std::ssize(image_numbers_));
      if (is_new) new_rows.push_back(row);
      if (is_new) row_of_image_.push_back(size());
      image_of_text_.push_back(entry->second);
    }
    images_.push_back(images.index_select(0, to_device(new_rows, images.device())));
    texts_.push_back(texts);
  }

  int64_t size() const { return std::ssize(image_of_text_); }

  Json metrics(const Group& group, report::Findings* findings) && {
    const Side images{at::cat(std::exchange(images_, {})), counting_to(std::ssize(row_of_image_)), row_of_image_};
    const Side texts{at::cat(std::exchange(texts_, {})), image_of_text_, counting_to(size())};
    if (std::ssize(images.ids) < size())
      log::info("Validation has ", size(), " captions for ", images.ids.size(), " images");
    const std::vector<int64_t> of_images = rank_all(group, images, texts), of_texts = rank_all(group, texts, images);
    if (findings != nullptr) {
      findings->of_pictures = misses_among(images, texts, of_images, /*is_by_answer=*/true);
      findings->of_captions = misses_among(texts, images, of_texts, /*is_by_answer=*/false);
      findings->recalls = recalls_by_image(of_images, of_texts);
    }
    Json metrics = summary("image_to_text", of_images);
    metrics.update(summary("text_to_image", of_texts));
    return metrics;
  }

 private:
  std::vector<double> recalls_by_image(const std::vector<int64_t>& of_images,
                                       const std::vector<int64_t>& of_texts) const {
    std::vector<std::vector<int64_t>> of_own_texts(of_images.size());
    for (size_t i = 0; i < of_texts.size(); ++i) of_own_texts[image_of_text_[i]].push_back(of_texts[i]);
    std::vector<double> recalls(of_images.size());
    for (size_t i = 0; i < recalls.size(); ++i) {
      for (const int64_t k : {1, 5, 10})
        recalls[i] += (recall_at({of_images[i]}, k) + recall_at(of_own_texts[i], k)) / 6;
    }
    return recalls;
  }

  static Json summary(const std::string& direction, std::vector<int64_t> ranks) {
    std::ranges::sort(ranks);
    const size_t count = ranks.size();
    const int64_t median = (ranks[(count - 1) / 2] + ranks[count / 2]) / 2;
    Json metrics;
    metrics[direction + "_mean_rank"] =
        std::accumulate(ranks.begin(), ranks.end(), 0.0) / static_cast<double>(count) + 1;
    metrics[direction + "_median_rank"] = static_cast<double>(median + 1);
    for (const int64_t k : {1, 5, 10}) metrics[concat(direction, "_R@", k)] = recall_at(ranks, k);
    return metrics;
  }

  std::unordered_map<int64_t, int64_t> image_numbers_;
  std::vector<int64_t> image_of_text_, row_of_image_;
  std::vector<at::Tensor> images_;
  std::vector<at::Tensor> texts_;
};

}  // namespace

Json Evaluator::retrieval(const Clip& model, int64_t epoch, report::Findings* findings) const {
  if (!pairs_) return Json::object();
  const at::NoGradGuard no_grad;
  const at::Tensor& logit_scale = model.logit_scale().value();
  const auto encode = [&](const Batch& batch) {
    const Encoded images = model.run_images(batch, {.wants_tokens = model.decoder() != nullptr});
    const Encoded texts = model.run_texts(batch.tokens);
    const at::Tensor ids = to_device(std::vector<int64_t>(batch.image_ids.begin(), batch.image_ids.end()), at::kCPU);
    const at::Tensor loss = ContrastiveLoss({images.embeddings, texts.embeddings, logit_scale}).value();
    std::vector results{images.embeddings, texts.embeddings, ids, loss.expand(batch.size())};
    if (model.decoder() == nullptr) return results;
    const auto [hidden, labels] = model.decode(images, texts, batch.tokens);
    results.push_back(next_token_loss(hidden, model.decoder()->projection(), labels).losses);
    return results;
  };
  const at::Tensor no_rows = logit_scale.new_empty({0, model.config().embed_dim});
  std::vector empty{no_rows, no_rows, to_device(std::vector<int64_t>(), at::kCPU), logit_scale.new_empty(0)};
  if (model.decoder() != nullptr) empty.push_back(logit_scale.new_empty(0));

  Pairs seen;
  double total_loss = 0, total_token_loss = 0, tokens = 0;
  int64_t rounds = 0;
  const auto mean_loss = [&] { return total_loss / static_cast<double>(seen.size()); };
  const auto take = [&](const Results& round) {
    seen.add(round[0], round[1], to_vector<int64_t>(round[2]));
    for (const float loss : to_vector<float>(round[3])) total_loss += loss;
    for (const float loss : model.decoder() != nullptr ? to_vector<float>(round[4]) : std::vector<float>()) {
      total_token_loss += loss;
      ++tokens;
    }
    if (rounds++ % kBatchesBetweenLines == 0) {
      log::info(string_printf("Eval Epoch: %ld [%ld / %ld]\tClip Loss: %.6f\t", epoch, seen.size(), expected_pairs_,
                              mean_loss()));
    }
  };
  for_each_batch(group_, *pairs_, model.feeding(loader_), {"Validating", expected_pairs_, "samples"}, empty, encode,
                 take);
  const Json totals{{"clip_val_loss", mean_loss()}, {"epoch", epoch}, {"num_samples", seen.size()}};
  if (findings != nullptr) findings->pairs = pairs_.get();
  Json metrics = std::move(seen).metrics(group_, findings);
  metrics.update(totals);
  if (model.decoder() != nullptr) metrics["val_generative_loss"] = total_token_loss / tokens;
  return metrics;
}

}  // namespace diptych
