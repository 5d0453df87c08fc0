#include "models/clip/beam_search.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "device/transfer.h"
#include "models/text/encoder.h"
#include "ops/matmul.h"

namespace diptych {
namespace {

struct Beam {
  std::vector<int32_t> ids{Tokenizer::kStartOfText};
  std::vector<int32_t> rows;  // Where the keys and values of those tokens lie.
  double log_probability = 0;

  double mean() const { return log_probability / static_cast<double>(ids.size() - 1); }
};

// The search for one image.
struct Search {
  std::vector<Beam> open{Beam()};  // Never empty, since attention needs a query for each image.
  std::vector<Beam> ended;
  bool is_done = false;

  // Row i of the two arguments has the `count` likeliest tokens after open beam i.
  void extend(std::span<const float> scores, std::span<const int64_t> tokens, int64_t count, int64_t beams) {
    if (is_done) return;
    std::vector<Beam> candidates;
    for (size_t i = 0; i < open.size() * count; ++i) {
      if (std::isnan(scores[i])) fail("the model's probabilities are not numbers");
      if (std::isinf(scores[i])) continue;
      Beam& beam = candidates.emplace_back(open[i / count]);
      beam.ids.push_back(static_cast<int32_t>(tokens[i]));
      beam.log_probability += scores[i];
    }
    std::ranges::stable_sort(candidates, std::greater(), &Beam::log_probability);
    std::vector<Beam> next;
    for (int64_t rank = 0; rank < std::ssize(candidates) && std::ssize(next) < beams; ++rank) {
      if (candidates[rank].ids.back() != Tokenizer::kEndOfText) {
        next.push_back(candidates[rank]);
      } else if (rank < beams) {
        ended.push_back(candidates[rank]);
      }
    }
    is_done = next.empty() || std::ssize(ended) >= beams;
    open = is_done ? std::vector{Beam()} : std::move(next);
  }
};

// Runs the model one token on, and keeps what later tokens attend to.
class Stepper {
 public:
  Stepper(const Clip& model, const Batch& batch)
      : model_(model), images_(model.run_images(batch, {.wants_tokens = true}).tokens.contiguous()) {}

  // The log-probabilities of the token after each open beam.
  at::Tensor step(std::vector<Search>& searches) {
    Sequences sequences{.offsets = {0}, .causal = true, .key_offsets = {0}, .past = &text_past_};
    std::vector<int64_t> by_image{0};
    std::vector<int32_t> ids, positions;
    for (Search& search : searches) {
      for (Beam& beam : search.open) {
        beam.rows.resize(beam.ids.size());
        beam.rows.back() = rows_++;
        ids.push_back(beam.ids.back());
        positions.push_back(static_cast<int32_t>(beam.ids.size() - 1));
        sequences.offsets.push_back(std::ssize(ids));
        sequences.key_rows.insert(sequences.key_rows.end(), beam.rows.begin(), beam.rows.end());
        sequences.key_offsets.push_back(std::ssize(sequences.key_rows));
      }
      by_image.push_back(std::ssize(ids));
    }
    const at::Tensor tokens = dynamic_cast<const TextEncoder&>(model_.text_encoder()).run(ids, positions, sequences);
    sequences.context = images_;
    sequences.context_offsets = by_image;
    sequences.past = &decoder_past_;
    const Matrix& projection = model_.decoder()->projection().matrix();
    const at::Tensor hidden = (*model_.decoder())(tokens, sequences).to(projection.type());
    return ops::matmul(hidden, projection.values()).log_softmax(1, at::kFloat);
  }

 private:
  const Clip& model_;
  at::Tensor images_;
  std::vector<at::Tensor> text_past_, decoder_past_;
  int32_t rows_ = 0;
};

}  // namespace

std::vector<std::string> write_captions(const Clip& model, const Batch& batch, const SearchOptions& options) {
  const at::NoGradGuard no_grad;
  Stepper stepper(model, batch);
  std::vector<Search> searches(batch.size());
  const int64_t most = std::min(options.max_tokens, model.config().text.context_length - 2);
  const int64_t count = options.beams + 1;  // One of them may be the end.
  for (int64_t length = 0; !std::ranges::all_of(searches, &Search::is_done); ++length) {
    const at::Tensor scores = stepper.step(searches).slice(1, 0, Tokenizer::kVocabularySize);
    scores.select(1, Tokenizer::kStartOfText).fill_(-INFINITY);
    scores.slice(1, 0, length < most ? 1 : Tokenizer::kEndOfText).fill_(-INFINITY);  // Id 0 is CoCa's padding.
    const auto [values, indices] = scores.topk(count, 1);
    const std::vector<float> likeliest = to_vector<float>(values);
    const std::vector<int64_t> tokens = to_vector<int64_t>(indices);
    for (size_t next = 0; Search& search : searches) {
      const size_t first = std::exchange(next, next + search.open.size() * count);
      search.extend(std::span(likeliest).subspan(first), std::span(tokens).subspan(first), count, options.beams);
    }
  }
  std::vector<std::string> captions;
  for (const Search& search : searches) {
    if (search.ended.empty()) fail("the model gives no caption an end");
    captions.push_back(Tokenizer::decode(std::ranges::max(search.ended, {}, &Beam::mean).ids));
  }
  return captions;
}

}  // namespace diptych
