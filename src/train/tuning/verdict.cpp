#include "train/tuning/verdict.h"

#include <cmath>

namespace diptych {
namespace {

constexpr double kSignificance = 0.05;

std::string in_percent(double share) { return string_printf("%.1f%%", 100 * share); }

std::string changes_between(const Json& before, const Json& after, const std::string& measure) {
  Strings changes;
  for (const std::string& key : {measure, std::string("image_to_text_R@1"), std::string("text_to_image_R@1")}) {
    if (!before.contains(key) || !after.contains(key)) continue;
    changes.push_back(
        concat(key, " ", in_percent(before[key].get<double>()), " -> ", in_percent(after[key].get<double>())));
  }
  return join(changes);
}

}  // namespace

double sign_test(int64_t wins, int64_t losses) {
  const auto tosses = static_cast<double>(wins + losses);
  double chance = 0, log_term = -tosses * std::log(2);  // For no tails, and then for one more each time.
  for (int64_t tails = 0; tails <= losses; ++tails) {
    chance += std::exp(log_term);
    log_term += std::log((tosses - static_cast<double>(tails)) / static_cast<double>(tails + 1));
  }
  return std::min(chance, 1.0);
}

// The best of several beats the start by luck more often than one would, so the chance is multiplied by their number.
Strings verdict_on(const Score& best, int64_t candidates) {
  if (!best.start || best.own.outcomes.empty() || best.start->outcomes.size() != best.own.outcomes.size()) return {};
  const Trial &before = *best.start, &after = best.own;
  const std::string images = counted(std::ssize(after.outcomes), "validation image");
  if (after.epoch == 0) {
    return {concat("Nothing improved: best.pt is the starting model, with a ", best.measure, " of ",
                   in_percent(best.value), " on ", images, "."),
            "No epoch or blend did better. A small gain shows only with more data, and a large --lr can hide one."};
  }
  int64_t wins = 0, losses = 0;
  for (size_t i = 0; i < after.outcomes.size(); ++i) {
    constexpr double kRounding = 1e-9;
    wins += after.outcomes[i] > before.outcomes[i] + kRounding ? 1 : 0;
    losses += after.outcomes[i] < before.outcomes[i] - kRounding ? 1 : 0;
  }
  const double chance = std::min(1.0, sign_test(wins, losses) * static_cast<double>(std::max<int64_t>(1, candidates)));
  return {
      concat("best.pt is epoch ", after.epoch,
             after.blend < 1 ? concat(", blended at ", python_repr(after.blend), " with the start") : "", ": ",
             changes_between(before.metrics, after.metrics, best.measure), " on ", images, "."),
      concat(wins, " of them did better and ", losses, " worse, which ",
             chance < kSignificance ? "is more than noise" : "may be noise", string_printf(" (p = %.2g).", chance))};
}

}  // namespace diptych
