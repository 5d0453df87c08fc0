#include "train/feed.h"

#include "base/log.h"
#include "base/signals.h"
#include "data/labelled.h"
#include "device/transfer.h"

namespace diptych {
namespace {

// Bad samples come in bursts, so the start of a long epoch is judged as if it were this far on.
constexpr int64_t kLeastSamplesJudged = 1'000'000;
constexpr size_t kFaultsRemembered = 10'000;

// What each rank tells the others.
enum Number : uint8_t { kSave, kBad, kWindow, kOffset, kNumbers };

// Ranks that are neighbours share a lane. Each takes one run of it for a step.
std::unique_ptr<Loader> open_loader(const Group& group, const TrainingData& data, const RunPosition& start,
                                    int64_t steps) {
  const int64_t readers = group.size() / start.data.deal.lanes;
  const int64_t run = data.epoch.samples_per_step / group.size();
  LoaderOptions loader = data.feeding.loader;
  loader.share = {.index = group.rank() % readers, .readers = readers, .run = run};
  const Shuffle shuffle{data.options.seed, start.epoch, start.data.lanes.at(group.rank() / readers), start.data.deal};
  return std::make_unique<Loader>(data.source, loader,
                                  EpochPlan{.shuffle = shuffle,
                                            .augment = data.options.augment,
                                            .first_sample = start.samples + group.rank() * run,
                                            .batches = steps * data.options.accum_freq,
                                            .ranks = group.size(),
                                            .version = data.options.loader_version});
}

// Starts sending the first stage's captions and labels to the others, as a sum with their zeros. Every stage must know
// the size beforehand, so that is of the longest captions. The wait gives the numbers that `with_black_images` reads.
std::function<std::vector<int64_t>()> start_passing_down(const std::vector<Batch>& batches, const Feeding& feeding,
                                                         const Group& stages) {
  std::vector<int64_t> numbers;
  const auto append = [&](const auto& list) {
    numbers.push_back(std::ssize(list));
    numbers.insert(numbers.end(), list.begin(), list.end());
  };
  for (const Batch& batch : batches) {
    numbers.push_back(batch.first_sample);
    append(batch.labels);
    append(batch.image_ids);
    append(batch.tokens.ids);
    append(batch.tokens.offsets);
  }
  const int64_t for_a_sample = feeding.loader.tokenizer.context_length() + 3;  // With its label, its id and its offset.
  const int64_t room = feeding.batches_at_once * (6 + feeding.loader.batch_size * for_a_sample);
  TORCH_CHECK(std::ssize(numbers) <= room, "captions are longer than the context");
  numbers.resize(room);
  const at::Tensor sum = to_device(numbers, at::kCPU);
  return [sum, wait = stages.start_all_reduce(sum)] { return wait(), to_vector<int64_t>(sum); };
}

// The later stages need only the size of the images.
std::vector<Batch> with_black_images(const std::vector<int64_t>& numbers, const Batch& blank, int64_t count) {
  auto next = numbers.begin();
  const auto take = [&](auto& list) {
    const int64_t size = *next++;
    list.assign(next, next + size);
    next += size;
  };
  std::vector<Batch> batches(count, blank);
  for (Batch& batch : batches) {
    batch.first_sample = *next++;
    take(batch.labels);
    take(batch.image_ids);
    take(batch.tokens.ids);
    take(batch.tokens.offsets);
  }
  return batches;
}

}  // namespace

Batch blank_batch(const LoaderOptions& loader, int64_t size) {
  const Size image = loader.preprocess.size;
  Batch batch{.image_size = image,
              .pixels = loader.allocate(size * image.height * image.width * 3),
              .labels = std::vector<int64_t>(size),
              .image_ids = std::vector<uint64_t>(size),
              .names = std::vector<std::string>(size)};
  std::ranges::fill(batch.pixels.bytes, 0);
  const std::vector<int32_t> caption =
      loader.tokenizer.encode(join(std::vector<std::string>(loader.tokenizer.context_length(), "a"), " "));
  while (batch.tokens.size() < size) batch.tokens.push_back(caption);
  return batch;
}

Feed::Feed(const Mesh& mesh, const TrainingData& data, const RunPosition& start, int64_t steps)
    : mesh_(mesh),
      group_(mesh.world),
      data_(data),
      batches_in_all_(steps * data.options.accum_freq),
      position_(start),
      loader_(mesh.stages.is_rank0() ? open_loader(mesh.replicas, data, start, steps) : nullptr),
      blank_(loader_ ? Batch() : blank_batch(data.feeding.loader, data.feeding.loader.batch_size)) {}

Feed::Proposal Feed::propose(const std::function<bool()>& wants_save, Signals signals) {
  Proposal proposal;
  const auto own_numbers = [&]() -> std::vector<int64_t> {
    if (!loader_) return {wants_save() ? 1 : 0};
    const std::vector<Batch>& batches = proposal.batches = fetch(signals);
    int64_t bad = 0;
    for (const Batch& batch : batches) bad += std::ssize(batch.faults);
    return {wants_save() ? 1 : 0, bad, batches.back().end.window, batches.back().end.offset};
  };
  proposal.agreed = start_together(group_, kNumbers, own_numbers, signals);
  if (mesh_.stages.size() > 1) proposal.passed_down = start_passing_down(proposal.batches, data_.feeding, mesh_.stages);
  return proposal;
}

Feed::MicroBatches Feed::next(const std::function<bool()>& wants_save, Signals signals) {
  Proposal proposal = ahead_ ? std::move(*ahead_) : propose(wants_save, signals);
  ahead_.reset();
  const std::vector<int64_t> passed = proposal.passed_down ? proposal.passed_down() : std::vector<int64_t>();
  const std::vector<std::vector<int64_t>> ranks = proposal.agreed();
  MicroBatches input{.batches = std::move(proposal.batches),
                     .is_first = batches_given_ % data_.options.accum_freq == 0};
  batches_given_ += data_.feeding.batches_at_once;
  input.is_last = batches_given_ % data_.options.accum_freq == 0;
  if (input.is_last) take_step(ranks);
  int64_t bad = 0;
  for (const std::vector<int64_t>& numbers : ranks) {
    input.save_first |= numbers[kSave] != 0;
    bad += numbers[kBad];
  }
  position_.bad_in_epoch += bad;
  position_.bad_in_run += bad;
  if (bad > 0) check_budget(name_faults(input.batches));
  input.after = position_;
  if (!loader_) input.batches = with_black_images(passed, blank_, data_.feeding.batches_at_once);
  if (data_.options.looks_ahead && batches_given_ < batches_in_all_)
    ahead_ = propose([&] { return wants_save() && !(input.is_first && input.save_first); }, signals);
  return input;
}

void Feed::take_step(const std::vector<std::vector<int64_t>>& ranks) {
  const int64_t readers = mesh_.replicas.size() / position_.data.deal.lanes;
  for (int64_t replica = 0; replica < mesh_.replicas.size(); ++replica) {
    const int64_t rank = mesh_.rank_of(replica, 0);
    const Position reached{ranks[rank][kWindow], ranks[rank][kOffset]};
    Position& lane = position_.data.lanes[replica / readers];
    if (replica % readers == 0) lane = reached;
    if (lane == reached) continue;
    throw AgreedError(concat("ranks ", mesh_.rank_of(replica - replica % readers, 0), " and ", rank,
                             " read the same shards, and have got different samples from them. A shard may have failed "
                             "on one alone; a resume puts them in step again."),
                      1);
  }
  position_.samples += data_.epoch.samples_per_step;
}

std::vector<Batch> Feed::fetch(Signals signals) {
  const auto gives_up = [&] {
    group_.check();
    return signals == Signals::kHeeded && stop_signal() != 0;
  };
  std::vector<Batch> batches;
  while (std::ssize(batches) < data_.feeding.batches_at_once) {
    std::optional<Batch> batch = loader_->next(gives_up);
    if (!batch) fail("the training data ran out");
    if (data_.feeding.classes > 0) check_labels(batch->labels, batch->names, data_.feeding.classes);
    batches.push_back(std::move(*batch));
  }
  return batches;
}

// Returns one of them.
std::string Feed::name_faults(const std::vector<Batch>& batches) {
  std::set<std::string> own;
  for (const Batch& batch : batches) own.insert(batch.faults.begin(), batch.faults.end());
  if (named_.size() > kFaultsRemembered) named_.clear();
  std::string last;
  const std::string all = all_gather_string(group_, join(own, {"\0", 1}) + '\0');
  for (const std::string_view fault : split(all, {"\0", 1})) {
    if (fault.empty()) continue;
    last = fault;
    if (named_.insert(last).second) log::warning("Replacing what cannot be read: ", fault);
  }
  return last;
}

void Feed::check_budget(const std::string& last_fault) const {
  const int64_t judged = std::min(data_.epoch.samples, std::max(position_.samples, kLeastSamplesJudged));
  if (static_cast<double>(position_.bad_in_epoch) <= data_.options.max_bad_fraction * static_cast<double>(judged))
    return;
  throw AgreedError(concat("this epoch has had ", position_.bad_in_epoch, " bad samples, more than --max-bad-fraction ",
                           data_.options.max_bad_fraction, " of ", judged,
                           ". Mend the data or raise that flag, and resume. The last was ", last_fault),
                    1);
}

}  // namespace diptych
