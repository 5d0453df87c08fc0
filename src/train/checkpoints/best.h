#pragma once

#include "base/json.h"
#include "train/checkpoints/folder.h"

// Which evaluation of a run is its best.
namespace diptych {

// The key that --keep-best names, or the default for "auto". Fails unless the run's evaluations will have it.
std::string choose_metric(const SetupOptions& options, TaskKind task);

struct Criterion {
  std::string key;         // Empty for none.
  int64_t batch_size = 0;  // The contrastive loss depends on it.
  int64_t data = 0;        // The digest of what is evaluated on.
};

// Empty if this evaluation does not have that key.
std::optional<Score> score_of(const Json& metrics, const Criterion& criterion);

// Whether `score` is to replace the folder's best.pt. One that was scored in another way, or on other data, is moved
// aside. So is one that loses and does not say what its data was.
bool beats_best(const Score& score, const CheckpointFolder& folder);

}  // namespace diptych
