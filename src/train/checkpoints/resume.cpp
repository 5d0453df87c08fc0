#include "train/checkpoints/resume.h"

#include <algorithm>

#include "base/log.h"
#include "data/fingerprint.h"
#include "io/s3.h"
#include "pretrained/origin.h"

namespace diptych {
namespace {

ResumeFile find_newest(const CheckpointFolder& folder, const fs::path& known_whole = {}) {
  const auto [path, damaged, damage] = folder.newest_whole(known_whole);
  if (!damaged.empty() && path.empty()) fail("no checkpoint in ", folder.path().string(), " is whole: ", damage);
  if (!damaged.empty()) log::warning("Falling back to ", path.string(), ": ", damage);
  return {.path = path, .damaged = damaged, .results = folder.count_results(), .is_verified = !path.empty()};
}

// Job scripts name the newest state as `epoch_latest.pt`, or by `ls -t checkpoints/* | head -1`, which gives any file.
bool stands_for_newest_if_damaged(const fs::path& file, const CheckpointFolder& folder) {
  if (const std::optional<int64_t> epoch = CheckpointFolder::epoch_in(file)) {
    const auto is_later = [&](const fs::path& other) { return CheckpointFolder::epoch_in(other) > epoch; };
    return std::ranges::none_of(folder.newest_first(), is_later);
  }
  return std::ranges::count(std::array{".pt", ".pth", ".bin", ".safetensors"}, file.extension()) == 0;
}

ResumeFile find_named(const fs::path& file) {
  const std::optional<CheckpointFolder> folder =
      fs::is_regular_file(file) ? CheckpointFolder::around(file) : std::nullopt;
  if (!folder) return {.path = file};
  if (file.filename() != CheckpointFolder::kLatest) {
    const bool checks = stands_for_newest_if_damaged(file, *folder);
    if (!checks || damage_in(file).empty())
      return {.path = file, .results = folder->count_results(), .is_verified = checks};
  }
  ResumeFile found = find_newest(*folder);
  if (found.path.empty()) fail(file.string(), " is not a checkpoint, and there is none beside it");
  if (found.path.filename() != file.filename() && found.damaged.empty()) {
    log::warning(file.string(), file.extension() == ".pt" ? " is out of date" : " is not a checkpoint",
                 ", so this resumes the newest one there: ", found.path.string());
  }
  return found;
}

}  // namespace

ResumeFile find_resume_file(const RunOptions& options, const fs::path& known_whole) {
  if (options.resume_is_blank) log::warning("--resume names no file, so this run starts from the beginning");
  if (options.resume.empty()) return {};
  if (S3::is_address(options.resume)) {
    const std::shared_ptr<File> download = S3(options.remote.stall_seconds).download_to_memory(options.resume);
    return {.path = download->path(), .download = download};
  }
  if (const fs::path file = fs::path(options.resume) / kStepFile; fs::is_regular_file(file)) return {.path = file};
  if (options.resume != "latest") return find_named(options.resume);
  const CheckpointFolder folder(fs::path(options.logs) / options.name);
  ResumeFile found = find_newest(folder, known_whole);
  if (found.path.empty()) {
    log::warning("There is no checkpoint in ", folder.path().string(), ", so this run starts from the beginning");
  }
  return found;
}

void check_same_data(const TrainingState& resumed, const Fingerprint& data) {
  const std::optional<Fingerprint>& before = resumed.training_data;
  if (resumed.position.samples == 0 || !before || before->digest == data.digest) return;
  if (have_nothing_in_common(*before, data)) {
    fail(
        "it stopped in mid-epoch on other data. Give that --train-data to finish the epoch, resume a checkpoint from "
        "an epoch's end, or start from this one with --pretrained.");
  }
  log::warning(
      "The checkpoint stopped in mid-epoch, and ",
      before->probes.empty() || data.probes.empty() ? "its data had other addresses" : "the data has changed since",
      ". The rest of this epoch may repeat or miss some samples.");
}

}  // namespace diptych
