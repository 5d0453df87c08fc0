#pragma once

#include <thread>

#include "io/s3.h"
#include "train/checkpoints/folder.h"

namespace diptych {

// A copy of a run's folder on S3. Nothing there is ever deleted.
class RemoteSync {
 public:
  // Fails if S3 cannot be reached. `run` is the local folder, and `name` the run's.
  RemoteSync(const RemoteOptions& options, fs::path run, const std::string& name);

  const std::string& address() const { return address_; }
  bool holds_a_run() const;

  // Brings the copy's newest checkpoint here, if it is further on than the local one. Returns the further, verified.
  fs::path fetch_newest();

  // Brings its log and its results here if they are absent or behind, since an upload would replace them.
  void fetch_records() const;

  // As CheckpointFolder::rewind_to, which comes first. Ends the uploads on the thread.
  void rewind_to(const RunPosition& position);

  // Uploads what has changed: once now, which must work, and then on a thread, where a failure is a warning.
  void start();

  // Once more if it was started, and fails if that does.
  void finish();

 private:
  bool fetch_if_further(const std::string& name, RunPosition& best);
  void upload_changes(const std::stop_token& stop);

  S3 s3_;
  int64_t seconds_;
  fs::path run_;
  std::string address_;
  std::map<std::string, uint64_t> listed_;  // Its checkpoints folder, at the start.
  std::map<fs::path, std::pair<fs::file_time_type, uint64_t>> uploaded_;
  std::optional<RunPosition> latest_;  // Of the latest one there, if that is known.
  bool was_behind_ = false;
  bool was_started_ = false;
  std::jthread uploader_;
};

}  // namespace diptych
