#include "train/selection.h"

#include <c10/util/ScopeExit.h>

#include "base/log.h"
#include "dist/agreement.h"
#include "train/tuning/verdict.h"

namespace diptych {
namespace {

// Whatever happens, the model has its own weights again before anything can save them.
void with_weights(ParameterStore& store, Snapshot& weights, const std::function<void()>& work) {
  store.exchange(weights);
  const auto restore = c10::make_scope_exit([&] { store.exchange(weights); });
  work();
}

}  // namespace

Json Selection::evaluate() {
  Json metrics;
  const auto try_all = [&] {
    metrics = try_model(/*blend=*/1);
    if (run_.is_at_end() && score_of(metrics, criterion_)) try_blends();
  };
  run_.average ? with_weights(run_.task.parameters(), *run_.average, try_all) : try_all();
  return metrics;
}

// The best state is saved before its result is recorded, so a kill between the two only repeats this.
Json Selection::try_model(double blend) {
  report::Findings findings;
  Json metrics =
      run_.task.evaluate(run_.epochs_begun(), run_.is_at_end(), criterion_.key.empty() ? nullptr : &findings);
  std::optional<Score> score = score_of(metrics, criterion_);
  if (!score) return metrics;
  if (blend < 1) log::info("Blended at ", python_repr(blend), " with the start: ", score->measure, " ", score->value);
  score->own.epoch = run_.epochs_begun();
  score->own.blend = blend;
  score->own.outcomes = outcomes_of(findings, criterion_.key);
  bool is_best = false;
  run_on_rank0(run_.group, [&] { is_best = folder_.is_kept() && beats_best(*score, folder_.checkpoints()); });
  run_.best = {*score, /*is_resumable=*/!saver_.keeps_least() && !run_.average && blend == 1};
  const auto forget = c10::make_scope_exit([this] { run_.best.reset(); });
  saver_.save({.step = run_.step(), .best = all_reduce_or(run_.group, is_best)});
  return metrics;
}

// WiSE-FT. Without the starting weights the run still has its result.
void Selection::try_blends() {
  if (run_.settings.tuning.blends.empty()) return;
  ParameterStore& store = run_.task.parameters();
  Snapshot start;
  together(run_.group, [&] {
    try {
      start = start_();
    } catch (const Error& error) {
      log::own_warning(concat("No blend is tried: ", error.what()));
    }
  });
  if (all_reduce_or(run_.group, !start.values.defined())) return;
  for (const double blend : run_.settings.tuning.blends) {
    Snapshot blended = store.snapshot();
    blended.move_towards(start.values, start.buffers, 1 - blend);
    with_weights(store, blended, [&] { try_model(blend); });
  }
}

void Selection::conclude() const {
  if (!run_.group.is_rank0() || !folder_.is_kept() || criterion_.key.empty()) return;
  const std::optional<Score> best = state_in(folder_.checkpoints().best()).value_or(TrainingState()).score;
  if (!best) return;
  const int64_t candidates = folder_.checkpoints().count_results() - 1 + std::ssize(run_.settings.tuning.blends);
  for (const std::string& line : verdict_on(*best, candidates)) log::info(line);
}

}  // namespace diptych
