#include "data/loader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/patience.h"
#include "data/samples.h"
#include "image/augment.h"
#include "image/decode.h"
#include "image/formats.h"
#include "image/quick_augment.h"
#include "io/cores.h"
#include "io/digest.h"

namespace diptych {
namespace {

constexpr int64_t kWorkersOnCpu = 4;
constexpr int kReplacementsTried = 64;
constexpr std::chrono::seconds kTimeToCancel{1};
constexpr double kSecondsToStop = 10;

// Grey gives the same pixels either way, and is cheaper to resize as it is.
Image ready_to_resize(Image image, const Source& source) {
  if (!source.converts_before_resize() || (image.model == ColorModel::kGray && !image.indexed)) return image;
  return to_rgb(std::move(image));
}

size_t bytes_per_image(Size size) { return size_t{3} * size.width * size.height; }

std::unique_ptr<SampleStream> open_samples(const Source& source, const LoaderOptions& options,
                                           const std::optional<EpochPlan>& plan, const std::stop_token& stop) {
  if (!plan) return take_share(source.in_order(stop), options.share);
  Shuffle shuffle = plan->shuffle;
  shuffle.wanted = plan->batches * options.batch_size * options.share.readers;
  return take_share(source.shuffled(shuffle, stop), options.share);
}

}  // namespace

int64_t default_workers(bool on_accelerator) { return on_accelerator ? own_cores() : kWorkersOnCpu; }

Loader::Loader(const Source& source, const LoaderOptions& options, const std::optional<EpochPlan>& plan)
    : source_(source),
      options_(options),
      plan_(plan),
      worker_count_(std::max<int64_t>(1, options.workers.value_or(kWorkersOnCpu))),
      // Two batches ahead, and enough slots besides for every worker to have one.
      max_pending_(2 + worker_count_ / options.batch_size),
      stream_(open_samples(source, options, plan, stop_.get_token())) {
  try {
    for (int64_t i = 0; i < worker_count_; ++i) workers_.emplace_back([this] { work(); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start ", worker_count_, " loader threads: ", error.what(), ". Lower --workers.");
  }
}

Loader::~Loader() { stop(); }

void Loader::stop() {
  std::unique_lock lock(mutex_);
  stop_.request_stop();
  room_made_.notify_all();
  for (Patience patience(kSecondsToStop); finished_workers_ < workers_.size();) {
    if (batch_ready_.wait_for(lock, Patience::kNap) == std::cv_status::no_timeout || !patience.runs_out()) continue;
    // Such a read cannot be cancelled, and its thread uses this object, so nothing else ends the wait.
    log::fatal(stall_.empty() ? "a read of the data does not return: the file system may be hung" : stall_);
    std::_Exit(1);
  }
  lock.unlock();
  for (std::thread& worker : workers_) worker.join();
}

bool Loader::is_ready() const {
  return pending_.empty() ? exhausted_ : pending_.front().closed && pending_.front().in_progress == 0;
}

// Small batches are made several at a time. One sample would stop one of the model's threads, and the others would
// wait for it; many share all the cores out evenly.
bool Loader::has_room() const {
  constexpr int64_t kSamplesAtATime = 32;
  const int64_t batches = std::max<int64_t>(1, kSamplesAtATime / options_.batch_size);
  return opened_ % batches != 0 || pending_.size() < max_pending_;
}

// A read that is cancelled says what it was reading.
void Loader::fail_stalled(std::unique_lock<std::mutex>& lock) {
  stop_.request_stop();
  batch_ready_.wait_for(lock, kTimeToCancel, [this] { return is_ready(); });
  std::string place = "the file system does not answer";
  if (!pending_.empty()) {
    const PendingBatch& pending = pending_.front();
    const auto slot = std::ranges::find(pending.slots, false, &Slot::done);
    const int64_t index = slot - pending.slots.begin();
    try {
      if (index < pending.batch.size()) place = pending.batch.names[index];
      if (index == pending.batch.size() && pending.read_error) std::rethrow_exception(pending.read_error);
    } catch (const std::exception& error) {
      place = error.what();
    }
  }
  stall_ = concat("the data has stalled for ", options_.stall_seconds, " seconds (--stall-timeout): ", place);
  fail(stall_);
}

std::optional<Batch> Loader::next(const std::function<bool()>& gives_up) {
  std::unique_lock lock(mutex_);
  Patience patience(options_.stall_seconds);
  for (int64_t before = 0; !batch_ready_.wait_for(lock, Patience::kNap, [this] { return is_ready(); });) {
    if (gives_up && gives_up()) return std::nullopt;
    const int64_t activity = finished_samples_ + source_.activity();
    if (std::exchange(before, activity) != activity) patience.renew();
    if (patience.runs_out()) fail_stalled(lock);
  }
  if (pending_.empty()) return std::nullopt;
  PendingBatch done = std::move(pending_.front());
  pending_.pop_front();
  const bool wants_more = has_room();
  lock.unlock();
  if (wants_more) room_made_.notify_all();

  Batch& batch = done.batch;
  for (const Slot& slot : done.slots) {
    if (slot.error) std::rethrow_exception(slot.error);
  }
  if (done.read_error) std::rethrow_exception(done.read_error);
  if (batch.size() == 0) return std::nullopt;
  std::ranges::transform(std::span(done.slots).first(batch.size()), batch.names.begin(), &Slot::name);
  if (options_.takes_notes) take_notes(done);
  if (!plan_) close_gaps(done);
  for (const Slot& slot : std::span(done.slots).first(batch.size())) {
    batch.tokens.push_back(slot.tokens);
    batch.labels.push_back(slot.label);
    batch.stamps.push_back(slot.stamp);
    if (options_.preprocess.flexible_patch > 0) batch.own_sizes.push_back(slot.own_size);
    batch.image_ids.push_back(slot.image_id);
    if (options_.identifies_pixels) batch.pixel_ids.push_back(slot.pixel_id);
    if (!slot.fault.empty()) batch.faults.push_back(slot.fault);
  }
  if (!batch.erasures.empty()) batch.erasures.resize(batch.size());
  batch.pixels.bytes = batch.pixels.bytes.first(batch.size() * bytes_per_image(batch.image_size));
  return std::move(batch);
}

void Loader::take_notes(PendingBatch& done) {
  for (Slot& slot : std::span(done.slots).first(done.batch.size()))
    done.batch.notes.emplace_back(std::move(slot.note)).sample.read_error = slot.fault;
}

void Loader::close_gaps(PendingBatch& done) {
  Batch& batch = done.batch;
  const size_t bytes = bytes_per_image(batch.image_size);
  size_t kept = 0;
  for (size_t i = 0; i < batch.names.size(); ++i) {
    if (!done.slots[i].fault.empty()) {
      batch.faults.push_back(done.slots[i].fault);
    } else if (kept++ != i) {
      std::ranges::copy(batch.pixels.bytes.subspan(i * bytes, bytes), &batch.pixels.bytes[(kept - 1) * bytes]);
      done.slots[kept - 1] = std::move(done.slots[i]);
      batch.names[kept - 1] = std::move(batch.names[i]);
    }
  }
  batch.names.resize(kept);
}

void Loader::work() {
  while (std::optional<Job> job = take_job()) {
    Slot& slot = job->pending->slots[job->slot];
    try {
      fill(*job);
    } catch (...) {
      slot.error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    slot.done = true;
    ++finished_samples_;
    if (--job->pending->in_progress == 0 && job->pending->closed) batch_ready_.notify_one();
  }
  // The stream may have a read of its own under way, which `stop` then waits for as it does for a worker's.
  if (++leaving_workers_ == worker_count_) stream_.reset();
  const std::scoped_lock lock(mutex_);
  ++finished_workers_;
  batch_ready_.notify_one();
}

std::optional<Loader::Job> Loader::take_job() {
  const std::scoped_lock reading(stream_mutex_);
  const int64_t slot = taken_ % options_.batch_size;
  std::unique_lock lock(mutex_);
  room_made_.wait(lock, [&] { return exhausted_ || stop_.stop_requested() || slot > 0 || has_room(); });
  if (exhausted_ || stop_.stop_requested()) return std::nullopt;
  PendingBatch& pending = slot == 0 ? open_batch() : pending_.back();
  lock.unlock();

  std::optional<Sample> sample;
  std::exception_ptr read_error;
  try {
    if (!plan_ || taken_ < plan_->batches * options_.batch_size) {
      if (slot == 0)
        pending.batch.pixels = options_.allocate(options_.batch_size * bytes_per_image(pending.batch.image_size));
      sample = stream_->next();
    }
  } catch (...) {
    read_error = std::current_exception();
  }

  lock.lock();
  if (!sample) {
    pending.read_error = read_error;
    exhausted_ = pending.closed = true;
    batch_ready_.notify_one();
    return std::nullopt;
  }
  pending.batch.names.push_back(sample->name);
  pending.batch.end = stream_->position();
  pending.closed = slot + 1 == options_.batch_size;
  ++pending.in_progress;
  const int64_t run = options_.share.run;
  const int64_t number = plan_ ? plan_->first_sample + taken_ / run * run * plan_->ranks + taken_ % run : 0;
  if (slot == 0) pending.batch.first_sample = number;
  ++taken_;
  return Job{std::move(*sample), stream_->spares(), number, &pending, slot};
}

Loader::PendingBatch& Loader::open_batch() {
  ++opened_;
  PendingBatch& pending = pending_.emplace_back();
  pending.batch.image_size = options_.preprocess.size;
  pending.slots.resize(options_.batch_size);
  if (plan_ && plan_->augment.erase_prob > 0) pending.batch.erasures.resize(options_.batch_size);
  return pending;
}

void Loader::fill(Job& job) const {
  Sample sample = fetched(std::move(job.sample));
  job.pending->slots[job.slot].name = sample.name;
  if (options_.takes_notes) {
    EncodedImage image = std::exchange(sample.image, {});
    job.pending->slots[job.slot].note.sample = sample;
    sample.image = std::move(image);
  }
  const std::string fault = try_sample(std::move(sample), job);
  if (fault.empty()) return;
  if (!plan_ && !options_.leaves_bad_out) fail(fault);
  job.pending->slots[job.slot].fault = fault;
  if (!plan_) return;
  Random random(Draw::kReplacement, {plan_->shuffle.seed, plan_->shuffle.epoch, job.number});
  for (int tried = 0; tried < kReplacementsTried; ++tried) {
    if (try_sample(fetched(job.spares(random)), job).empty()) return;
  }
  fail(fault, ". Nor could ", kReplacementsTried, " other samples be read in its place.");
}

// Returns what is wrong with the sample, if anything. Running out of memory is not its fault.
std::string Loader::try_sample(Sample sample, const Job& job) const try {
  if (sample.read_error.empty()) prepare(sample, job);
  return sample.read_error;
} catch (const Error& error) {
  return concat(place_of(sample), ": ", error.what());
}

void Loader::prepare(Sample& sample, const Job& job) const {
  Slot& slot = job.pending->slots[job.slot];
  slot.label = sample.label;
  slot.stamp = sample.stamp;
  if (plan_ && options_.draw_caption) {
    Random random(Draw::kPrompt, {plan_->shuffle.seed, plan_->shuffle.epoch, job.number});
    sample.caption = options_.draw_caption(sample.label, random);
  } else if (plan_ && sample.extras && !sample.extras->captions.empty()) {
    Random random(Draw::kCaptionChoice, {plan_->shuffle.seed, plan_->shuffle.epoch, job.number});
    sample.caption = draw_caption(*sample.extras, random);
  }
  slot.tokens = options_.tokenizer.encode(sample.caption);

  const std::string bytes = read_bytes(std::move(sample.image));
  Batch& batch = job.pending->batch;
  const size_t size = bytes_per_image(batch.image_size);
  const std::span<uint8_t> pixels = batch.pixels.bytes.subspan(job.slot * size, size);
  const bool keeps_shape = options_.preprocess.flexible_patch > 0;
  const auto decoded = [&] { return ready_to_resize(decode_image(bytes, options_.pixel_mode), source_); };
  const auto store = [&](const Image& image) {
    std::fill(std::ranges::copy(image.pixels, pixels.begin()).out, pixels.end(), 0);
    slot.own_size = image.size();
  };
  if (!plan_ || options_.identifies_images) slot.image_id = hash_of(std::span(bytes));
  const std::optional<EpochPlan>& plan = plan_ ? plan_ : options_.framing;
  if (!plan) {
    const Image image = decoded();
    slot.note.size = image.size_in_file();
    if (options_.takes_notes) slot.note.sha256 = Sha256().add(bytes).finish();
    store(preprocess(image, at_own_shape(options_.preprocess, image.size())));
    return;
  }
  Random random(Draw::kAugmentation, {plan->shuffle.seed, plan->shuffle.epoch, job.number});
  if (keeps_shape) {
    store(augment_at_own_shape(decoded(), options_.preprocess, plan->augment, random));
  } else {
    augment_into(pixels, bytes, *plan, random);
  }
  if (options_.identifies_pixels) slot.pixel_id = hash_of(pixels) + static_cast<uint64_t>(slot.own_size.width);
  if (plan_ && plan_->augment.erase_prob > 0)
    batch.erasures[job.slot] = random_erasures(options_.preprocess, plan_->augment, random);
}

void Loader::augment_into(std::span<uint8_t> pixels, std::string_view bytes, const EpochPlan& plan,
                          Random& random) const {
  const AugmentConfig& config = plan.augment;
  if (plan.version >= 2 && options_.pixel_mode == PixelMode::kAsSeen && format_of(bytes) == ImageFormat::kJpeg) {
    quick_augment(bytes, options_.preprocess, config, random, pixels);
    return;
  }
  // The crop is the first thing that `augment` draws, so a copy of the stream foretells it.
  const auto crop = [&config, ahead = random](Size size) mutable { return random_crop(size, config, ahead); };
  const Image image = ready_to_resize(decode_part(bytes, options_.pixel_mode, crop), source_);
  std::ranges::copy(augment(image, options_.preprocess, config, random).pixels, pixels.begin());
}

}  // namespace diptych
