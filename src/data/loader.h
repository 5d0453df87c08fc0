#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "data/batch.h"
#include "image/augment.h"
#include "image/decode.h"

namespace diptych {

struct LoaderOptions {
  int64_t batch_size = 64;
  int64_t workers = 4;
  PixelMode pixel_mode = PixelMode::kAsSeen;
  PreprocessConfig preprocess;
  Tokenizer tokenizer;
};

// The part of a training epoch that is still to come.
struct EpochPlan {
  Shuffle shuffle;
  AugmentConfig augment;
  int64_t first_sample = 0;  // The samples of the epoch that lie before `shuffle.start`.
  int64_t batches = 0;
};

// Decodes and tokenizes on threads, a few batches ahead. Samples are taken from the source in one order and each is
// prepared in its own slot with its own random numbers, so batches do not depend on the number of workers.
class Loader {
 public:
  // Without a plan: every sample once, in order, with the evaluation transform. The last batch may be short.
  Loader(const Source& source, const LoaderOptions& options, const std::optional<EpochPlan>& plan = std::nullopt);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  // Empty at the end. A sample that cannot be read fails the call that would have returned it, by name.
  std::optional<Batch> next();

 private:
  struct Slot {
    std::vector<int32_t> tokens;
    uint64_t image_id = 0;
    std::exception_ptr error;
  };
  struct PendingBatch {
    Batch batch;
    std::vector<Slot> slots;
    int64_t in_progress = 0;
    bool closed = false;  // No more samples will be added.
  };
  struct Job {
    Sample sample;
    int64_t number;  // In the epoch.
    PendingBatch* pending;
    int64_t slot;
  };

  void work();
  std::optional<Job> take_job();
  PendingBatch& open_batch();
  void prepare(Job& job) const;
  void stop();

  LoaderOptions options_;
  std::optional<EpochPlan> plan_;
  bool convert_first_;
  size_t max_pending_;
  std::stop_source stop_;

  std::mutex stream_mutex_;  // Held while reading, which may wait; taken before `mutex_`.
  std::unique_ptr<SampleStream> stream_;
  int64_t taken_ = 0;

  std::mutex mutex_;
  std::condition_variable batch_ready_;
  std::condition_variable room_made_;
  std::deque<PendingBatch> pending_;
  bool exhausted_ = false;

  std::vector<std::thread> workers_;
};

}  // namespace diptych
