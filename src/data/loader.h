#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "data/batch.h"
#include "data/share.h"
#include "image/augment.h"
#include "image/decode.h"

namespace diptych {

// What decides a run's batches, beside its flags. Checkpoints record it, and a run keeps the one that it began with.
//   1: Training crops are Pillow's to the bit, and over eight ranks may read local shards in several lanes.
//   2: Training crops of JPEGs are `quick_augment`'s, and any number of ranks reads plain local shards in one lane.
//      The members of an unsorted local tar are paired.
inline constexpr int64_t kLoaderVersion = 2;

// The part of a training epoch that is still to come.
struct EpochPlan {
  Shuffle shuffle;
  AugmentConfig augment;
  int64_t first_sample = 0;  // This loader's first, counted over the epoch and all ranks.
  int64_t batches = 0;
  int64_t ranks = 1;  // Each takes a run of samples in turn, from one lane or several.
  int64_t version = kLoaderVersion;
};

struct LoaderOptions {
  int64_t batch_size = 64;
  std::optional<int64_t> workers;  // Threads. See `default_workers`.
  PixelMode pixel_mode = PixelMode::kAsSeen;
  PreprocessConfig preprocess;
  Tokenizer tokenizer;
  std::function<std::string(int64_t label, Random&)> draw_caption;  // With a plan, in the place of a sample's own.
  bool identifies_images = false;    // With a plan. Without, batches always have their `image_ids`.
  bool identifies_pixels = false;    // With a plan or a framing.
  bool takes_notes = false;          // With neither.
  std::optional<EpochPlan> framing;  // Without a plan: crops as this one would, and not as for an evaluation.
  Share share;
  bool leaves_bad_out = false;  // Without a plan: of its batch, which then names it in `faults` and may be empty.
  double stall_seconds = 600;   // The longest wait in which no sample is read or decoded.
  std::function<PixelBuffer(size_t)> allocate = PixelBuffer::allocate;  // Called on the loader's threads.
};

// An accelerator leaves the rank's cores to the loader. On a CPU the model needs them, and a few threads keep up.
int64_t default_workers(bool on_accelerator);

// Decodes and tokenizes on threads, a few batches ahead. Samples are taken from the source in one order and each is
// prepared in its own slot with its own random numbers, so batches do not depend on the number of workers.
class Loader {
 public:
  // Without a plan: every sample once, in order, with the evaluation transform. The last batch may be short.
  Loader(const Source& source, const LoaderOptions& options, const std::optional<EpochPlan>& plan = std::nullopt);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  // Empty at the end, and if `gives_up` says so during the wait. With a plan, a bad sample is replaced in its own slot;
  // without, it is left out or fails the call that would have returned it. That, and a stall, is named in the error.
  std::optional<Batch> next(const std::function<bool()>& gives_up = nullptr);

 private:
  struct Slot {
    std::string name;  // That of a deferred sample is known only once it is read.
    std::vector<int32_t> tokens;
    int64_t label = -1, stamp = 0;
    SampleNote note;
    uint64_t image_id = 0, pixel_id = 0;
    Size own_size;
    std::string fault;  // Why the sample was replaced or left out.
    std::exception_ptr error;
    bool done = false;
  };
  struct PendingBatch {
    Batch batch;
    std::vector<Slot> slots;
    std::exception_ptr read_error;  // Of the stream, after the samples that it did give.
    int64_t in_progress = 0;
    bool closed = false;  // No more samples will be added.
  };
  struct Job {
    Sample sample;
    Spares spares;
    int64_t number;  // In the epoch.
    PendingBatch* pending;
    int64_t slot;
  };

  bool is_ready() const;
  bool has_room() const;
  [[noreturn]] void fail_stalled(std::unique_lock<std::mutex>& lock);
  static void take_notes(PendingBatch& done);
  static void close_gaps(PendingBatch& done);
  void work();
  std::optional<Job> take_job();
  PendingBatch& open_batch();
  void fill(Job& job) const;
  std::string try_sample(Sample sample, const Job& job) const;
  void prepare(Sample& sample, const Job& job) const;
  void augment_into(std::span<uint8_t> pixels, std::string_view bytes, const EpochPlan& plan, Random& random) const;
  void stop();

  const Source& source_;
  LoaderOptions options_;
  std::optional<EpochPlan> plan_;
  int64_t worker_count_;
  size_t max_pending_;
  std::stop_source stop_;

  std::mutex stream_mutex_;  // Held while reading, which may wait; taken before `mutex_`.
  std::unique_ptr<SampleStream> stream_;
  int64_t taken_ = 0;

  std::mutex mutex_;
  std::condition_variable batch_ready_;
  std::condition_variable room_made_;
  std::deque<PendingBatch> pending_;
  int64_t opened_ = 0;  // Batches.
  bool exhausted_ = false;
  int64_t finished_samples_ = 0;
  size_t finished_workers_ = 0;
  std::string stall_;

  std::atomic<int64_t> leaving_workers_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace diptych
