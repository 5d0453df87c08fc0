#pragma once

#include "report/findings.h"
#include "train/checkpoints/folder.h"

// Which evaluation of a run is its best.
namespace diptych {

// The key that --keep-best names. Fails unless the run's evaluations will have it. For "auto" it is the `earlier` one
// of a run that is resumed, or else the default.
std::string choose_metric(const SetupOptions& options, TaskKind task, bool has_validation, const std::string& earlier);

struct Criterion {
  std::string key;         // Empty for none.
  int64_t batch_size = 0;  // The contrastive loss depends on it.
  int64_t data = 0;        // The digest of what is evaluated on.
};

// Empty if this evaluation does not have that key.
std::optional<Score> score_of(const Json& metrics, const Criterion& criterion);

// How each sample did, for the mean recall and for a top-1 accuracy. Empty for other keys.
std::vector<double> outcomes_of(const report::Findings& findings, const std::string& key);

// Whether `score` is to replace the folder's best.pt. One that was scored in another way, or on other data, is moved
// aside. So is one that loses and does not say what its data was. Gives `score` its `start`.
bool beats_best(Score& score, const CheckpointFolder& folder);

}  // namespace diptych
