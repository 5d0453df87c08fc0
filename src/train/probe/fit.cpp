#include "train/probe/fit.h"

#include <array>
#include <cmath>

#include "base/random.h"
#include "device/transfer.h"

namespace diptych {
namespace {

constexpr int64_t kFolds = 5;
constexpr int64_t kMostScored = 4096;  // More samples would tell no more about three numbers.

// A value that a setting may have, and the logarithm of how likely it is before any sample is seen.
struct Candidate {
  double value, log_prior;
};
constexpr std::array<Candidate, 5> kShrinkages{{{0.9, -0.5}, {0.75, 0}, {0.5, -0.5}, {0.2, -1.5}, {0.05, -3}}};

// Half an octave apart, and log-normal about `usual`.
std::vector<Candidate> around(double usual, int steps_down, int steps_up) {
  std::vector<Candidate> candidates;
  for (int step = -steps_down; step <= steps_up; ++step)
    candidates.push_back({usual * std::exp2(step / 2.0), -step * step / 8.0});
  return candidates;
}

// As likely as not, the names mean nothing to the model.
std::vector<Candidate> prompt_weights(bool has_prompts) {
  std::vector<Candidate> candidates = has_prompts ? around(1, 6, 2) : std::vector<Candidate>();
  double total = 0;
  for (const Candidate& candidate : candidates) total += std::exp(candidate.log_prior);
  candidates.push_back({0, has_prompts ? std::log(total) : 0});
  return candidates;
}

// The evidence of the pictures grows with their number in a class, and a little faster as the covariance gets known.
std::vector<Candidate> discriminant_weights(const at::Tensor& counts) {
  constexpr double kGrowth = 1.3;
  const double harmonic_mean = 1 / counts.masked_select(counts.gt(0)).reciprocal().mean().item<double>();
  return around(std::pow(harmonic_mean, kGrowth), 6, 6);
}

// Some prompts score high on every picture. A few pictures show only roughly by how much.
LinearHead centred(const LinearHead& prompts, const at::Tensor& centre, int64_t samples) {
  constexpr double kSamplesForHalf = 5;
  const auto count = static_cast<double>(samples);
  return {prompts.weight, prompts.bias.sub(prompts(centre.unsqueeze(0))[0], count / (count + kSamplesForHalf))};
}

// Each class is dealt out evenly. A class's only sample is in no fold, which is -1.
at::Tensor deal_folds(const at::Tensor& labels, const at::Tensor& counts) {
  const std::vector<float> sizes = to_vector<float>(counts);
  std::vector<int64_t> folds = to_vector<int64_t>(labels), dealt(sizes.size());
  for (int64_t& label : folds) label = sizes[label] > 1 ? dealt[label]++ % kFolds : -1;
  return to_device(folds, at::kCPU);
}

// The logits of samples, from heads that were fitted without them.
struct HeldOut {
  at::Tensor labels, has_fold;
  at::Tensor of_prompts;        // [samples, classes]
  at::Tensor of_discriminants;  // [shrinkages, samples, classes]. Zero for a sample without a fold.
};

HeldOut cross_validate(const at::Tensor& features, const at::Tensor& labels, const at::Tensor& counts,
                       const LinearHead& prompts) {
  const std::vector<size_t> order = Random(Draw::kRowOrder, {}).permutation(labels.size(0));
  const at::Tensor scored =
      to_device(std::vector<int64_t>(order.begin(), order.end()), at::kCPU).slice(0, 0, kMostScored);
  const at::Tensor folds = deal_folds(labels, counts), scored_folds = folds.index_select(0, scored);
  HeldOut held{labels.index_select(0, scored), scored_folds.ge(0), prompts(features.index_select(0, scored)),
               features.new_zeros({kShrinkages.size(), scored.size(0), counts.size(0)})};
  for (int64_t fold = 0; fold < kFolds; ++fold) {
    const at::Tensor rows = scored_folds.eq(fold).nonzero().flatten(), rest = folds.ne(fold).nonzero().flatten();
    if (rows.size(0) == 0) continue;
    const Discriminant discriminant(features.index_select(0, rest), labels.index_select(0, rest), counts.size(0));
    const at::Tensor left_out = features.index_select(0, scored.index_select(0, rows));
    held.of_prompts.index_copy_(0, rows, centred(prompts, discriminant.centre(), rest.size(0))(left_out));
    for (int64_t i = 0; const Candidate& shrinkage : kShrinkages)
      held.of_discriminants[i++].index_copy_(0, rows, discriminant.head(shrinkage.value)(left_out));
  }
  return held;
}

// How much each head counts.
struct Blend {
  double of_prompts = 0;
  std::array<double, kShrinkages.size()> of_discriminants{};
};

// The mean of all candidates, each weighted by its posterior. The best of them alone would follow the noise of a few
// samples. Every class has the same say, and all together that of the effective number of samples.
Blend choose_blend(const HeldOut& held, const at::Tensor& counts, bool has_prompts) {
  at::Tensor says = counts.index_select(0, held.labels).reciprocal();
  says.mul_(says.sum().div(says.square().sum()));
  struct Trial {
    double of_prompts, of_discriminant;
    size_t shrinkage;
    double log_posterior;
  };
  std::vector<Trial> trials;
  for (const Candidate& prompts : prompt_weights(has_prompts)) {
    const at::Tensor start = held.of_prompts.mul(prompts.value);
    for (const Candidate& own : discriminant_weights(counts)) {
      const at::Tensor logits = held.of_discriminants.mul(own.value).add_(start);
      const at::Tensor labels = held.labels.view({1, -1, 1}).expand({logits.size(0), -1, 1});
      const std::vector<float> fits = to_vector<float>(logits.log_softmax(2).gather(2, labels).squeeze(2).mv(says));
      for (size_t i = 0; i < fits.size(); ++i)
        trials.push_back(
            {prompts.value, own.value, i, fits[i] + prompts.log_prior + own.log_prior + kShrinkages[i].log_prior});
    }
  }
  const double best = std::ranges::max(trials, {}, &Trial::log_posterior).log_posterior;
  double total = 0;
  for (const Trial& trial : trials) total += std::exp(trial.log_posterior - best);
  Blend blend;
  for (const Trial& trial : trials) {
    const double share = std::exp(trial.log_posterior - best) / total;
    blend.of_prompts += share * trial.of_prompts;
    blend.of_discriminants[trial.shrinkage] += share * trial.of_discriminant;
  }
  return blend;
}

}  // namespace

// The error is taken as if there were one more hit and one more miss, so that it is never 0.
Estimate balanced_accuracy(const at::Tensor& guesses, const at::Tensor& labels) {
  at::Tensor shares = labels.bincount().index_select(0, labels).to(at::kDouble).reciprocal_();
  shares.div_(shares.sum());
  const auto accuracy = shares.mul(guesses.eq(labels)).sum().item<double>();
  const double samples = 1 / shares.square().sum().item<double>(), rate = (accuracy * samples + 1) / (samples + 2);
  return {accuracy, std::sqrt(rate * (1 - rate) / (samples + 2))};
}

FittedHead fit_head(const at::Tensor& features, const at::Tensor& labels, int64_t classes,
                    const std::optional<LinearHead>& prompts) {
  const at::Tensor counts = labels.bincount({}, classes).to(at::kFloat);
  const LinearHead start =
      prompts.value_or(LinearHead{features.new_zeros({classes, features.size(1)}), features.new_zeros(classes)});
  const HeldOut held = cross_validate(features, labels, counts, start);
  const Blend blend = choose_blend(held, counts, prompts.has_value());

  const Discriminant discriminant(features, labels, classes);
  FittedHead fitted{centred(start, discriminant.centre(), labels.size(0)).scaled(blend.of_prompts)};
  const at::Tensor logits = held.of_prompts.mul(blend.of_prompts);
  for (int64_t i = 0; i < std::ssize(kShrinkages); ++i) {
    fitted.head = fitted.head + discriminant.head(kShrinkages[i].value).scaled(blend.of_discriminants[i]);
    logits.add_(held.of_discriminants[i], blend.of_discriminants[i]);
  }
  if (held.has_fold.any().item<bool>()) {
    fitted.estimate =
        balanced_accuracy(logits.argmax(1).masked_select(held.has_fold), held.labels.masked_select(held.has_fold));
  }
  return fitted;
}

}  // namespace diptych
