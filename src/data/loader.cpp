#include "data/loader.h"

#include <algorithm>

#include "base/error.h"
#include "io/file.h"

namespace diptych {
namespace {

std::string read_bytes(EncodedImage image) {
  if (auto* bytes = std::get_if<std::string>(&image)) return std::move(*bytes);
  const FileRange& range = std::get<FileRange>(image);
  return range.size ? read_file_range(range.path, range.offset, *range.size) : read_file(range.path);
}

size_t bytes_per_image(Size size) { return size_t{3} * size.width * size.height; }

}  // namespace

Loader::Loader(const Source& source, const LoaderOptions& options, const std::optional<EpochPlan>& plan)
    : options_(options),
      plan_(plan),
      convert_first_(source.converts_before_resize()),
      // Two batches ahead, and enough slots besides for every worker to have one.
      max_pending_(2 + options.workers / options.batch_size),
      stream_(plan ? source.shuffled(plan->shuffle, stop_.get_token()) : source.in_order(stop_.get_token())) {
  try {
    for (int64_t i = 0; i < std::max<int64_t>(1, options.workers); ++i) workers_.emplace_back([this] { work(); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start ", options.workers, " loader threads: ", error.what(), ". Lower --workers.");
  }
}

Loader::~Loader() { stop(); }

void Loader::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stop_.request_stop();
  }
  room_made_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

std::optional<Batch> Loader::next() {
  std::unique_lock lock(mutex_);
  batch_ready_.wait(lock, [this] {
    return pending_.empty() ? exhausted_ : pending_.front().closed && pending_.front().in_progress == 0;
  });
  if (pending_.empty()) return std::nullopt;
  PendingBatch done = std::move(pending_.front());
  pending_.pop_front();
  lock.unlock();
  room_made_.notify_all();

  Batch& batch = done.batch;
  for (const Slot& slot : done.slots) {
    if (slot.error) std::rethrow_exception(slot.error);
  }
  if (batch.size() == 0) return std::nullopt;
  for (const Slot& slot : std::span(done.slots).first(batch.size())) {
    batch.tokens.push_back(slot.tokens);
    batch.image_ids.push_back(slot.image_id);
  }
  batch.pixels.resize(batch.size() * bytes_per_image(batch.image_size));
  return std::move(batch);
}

void Loader::work() {
  while (std::optional<Job> job = take_job()) {
    try {
      const Sample& sample = job->sample;
      in_context(sample.origin.empty() ? sample.name : sample.origin + ": " + sample.name, [&] { prepare(*job); });
    } catch (...) {
      job->pending->slots[job->slot].error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    if (--job->pending->in_progress == 0 && job->pending->closed) batch_ready_.notify_one();
  }
}

std::optional<Loader::Job> Loader::take_job() {
  const std::scoped_lock reading(stream_mutex_);
  const int64_t slot = taken_ % options_.batch_size;
  std::unique_lock lock(mutex_);
  room_made_.wait(lock,
                  [&] { return exhausted_ || stop_.stop_requested() || slot > 0 || pending_.size() < max_pending_; });
  if (exhausted_ || stop_.stop_requested()) return std::nullopt;
  PendingBatch& pending = slot == 0 ? open_batch() : pending_.back();
  lock.unlock();

  std::optional<Sample> sample;
  try {
    if (!plan_ || taken_ < plan_->batches * options_.batch_size) {
      pending.batch.pixels.resize(options_.batch_size * bytes_per_image(pending.batch.image_size));
      sample = stream_->next();
    }
  } catch (...) {
    pending.slots[slot].error = std::current_exception();
  }

  lock.lock();
  if (!sample) {
    exhausted_ = pending.closed = true;
    batch_ready_.notify_one();
    return std::nullopt;
  }
  pending.batch.names.push_back(sample->name);
  pending.batch.labels.push_back(sample->label);
  pending.batch.end = stream_->position();
  pending.closed = slot + 1 == options_.batch_size;
  ++pending.in_progress;
  return Job{std::move(*sample), (plan_ ? plan_->first_sample : 0) + taken_++, &pending, slot};
}

Loader::PendingBatch& Loader::open_batch() {
  PendingBatch& pending = pending_.emplace_back();
  pending.batch.image_size = options_.preprocess.size;
  pending.slots.resize(options_.batch_size);
  return pending;
}

void Loader::prepare(Job& job) const {
  Slot& slot = job.pending->slots[job.slot];
  slot.tokens = options_.tokenizer.encode(job.sample.caption);

  const std::string bytes = read_bytes(std::move(job.sample.image));
  Image image = decode_image(bytes, options_.pixel_mode);
  // Grey gives the same pixels either way, and is cheaper to resize as it is.
  if (convert_first_ && (image.model != ColorModel::kGray || image.indexed)) image = to_rgb(std::move(image));
  if (plan_) {
    Random random(Draw::kAugmentation, {plan_->shuffle.seed, plan_->shuffle.epoch, job.number});
    image = augment(image, options_.preprocess, plan_->augment, random);
  } else {
    image = preprocess(image, options_.preprocess);
    slot.image_id = std::hash<std::string>()(bytes);
  }
  std::ranges::copy(image.pixels, job.pending->batch.pixels.data() + job.slot * image.pixels.size());
}

}  // namespace diptych
