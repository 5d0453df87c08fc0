#include "losses/trials.h"

#include "losses/contrastive.h"
#include "losses/cross_entropy.h"
#include "losses/sigmoid.h"
#include "ops/checks/self_check.h"

namespace diptych {
namespace {

// In several tiles, of which the last are not full.
PairLogits draw_logits(ops::TrialRun& run) {
  constexpr int64_t kPairs = 37, kWidth = 16, kTileSide = 16;
  const at::Tensor images = run.wide({kPairs, kWidth}, 0.25), texts = run.wide({kPairs, kWidth}, 0.25);
  return {images, texts, images.new_full({}, 2.5), {}, kTileSide};
}

template <class PairLoss>
void take_results(const PairLoss& loss, ops::TrialRun& run) {
  const PairGradients grads = loss.gradients(loss.value().new_ones({}));
  run.forward.push_back(loss.value());
  run.backward.insert(run.backward.end(), {grads.images, grads.texts, grads.logit_scale});
  if (grads.logit_bias.defined()) run.backward.push_back(grads.logit_bias);
}

void try_softmax(ops::TrialRun& run) { take_results(ContrastiveLoss(draw_logits(run)), run); }

void try_sigmoid(ops::TrialRun& run) { take_results(SigmoidLoss(draw_logits(run), run.wide({}, 1, -10)), run); }

void try_cross_entropy(ops::TrialRun& run) {
  const at::Tensor logits = run.wide({37, 101}, 3);
  const CrossEntropy loss = cross_entropy(logits, run.wide({37, 101}, 5).softmax(1), /*smoothing=*/0.1);
  run.forward.push_back(loss.totals);
  run.backward.push_back(loss.gradient);
}

}  // namespace

std::span<const ops::Trial> loss_trials() {
  static constexpr std::array<ops::Trial, 3> kTrials{
      {{"softmax_loss", try_softmax}, {"sigmoid_loss", try_sigmoid}, {"cross_entropy", try_cross_entropy}}};
  return kTrials;
}

void check_loss(Loss loss, const Runtime& runtime) { ops::require(loss_trials()[static_cast<size_t>(loss)], runtime); }

}  // namespace diptych
