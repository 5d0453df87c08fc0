#pragma once

#include "train/checkpoints/folder.h"

namespace diptych {

// What `--resume` means.
struct ResumeFile {
  fs::path path;                   // Empty if the run starts from the beginning.
  std::vector<fs::path> damaged;   // Newer ones that were passed over.
  std::optional<int64_t> results;  // The lines of its run's results.jsonl, if it lies in a run's folder.
  bool is_verified = false;        // Finding it has compared all of it with its checksums.
  std::shared_ptr<File> download;
};

// `known_whole` is a checkpoint of this run that need not be verified again, if there is one.
ResumeFile find_resume_file(const RunOptions& options, const fs::path& known_whole);

// A place in mid-epoch means nothing in other data. Fails if `data` is plainly other than the checkpoint's, and warns
// if it has only changed, or may have.
void check_same_data(const TrainingState& resumed, const Fingerprint& data);

}  // namespace diptych
