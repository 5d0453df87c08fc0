#pragma once

#include "train/checkpoint_folder.h"

namespace diptych {

// What `--resume` means.
struct ResumeFile {
  fs::path path;                   // Empty if the run starts from the beginning.
  std::vector<fs::path> damaged;   // Newer ones that were passed over.
  std::optional<int64_t> results;  // The lines of its run's results.jsonl, if it lies in a run's folder.
  std::shared_ptr<File> download;
};

ResumeFile find_resume_file(const RunOptions& options);

}  // namespace diptych
