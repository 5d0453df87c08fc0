#include "api/row_job.h"

#include <ATen/ops/empty.h>

#include "base/log.h"
#include "data/samples.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/shared_batches.h"

namespace diptych {

RowJob::RowJob(const Group& group, const fs::path& output, int64_t width, int64_t settings, const std::string& noun,
               const fs::path& input)
    : group_(group), width_(width), noun_(noun) {
  if (group.is_rank0()) writer_ = std::make_unique<EmbeddingWriter>(output, width, settings, input, noun);
}

void RowJob::run(const std::function<void()>& pass) {
  const InputsSeen own = writer_ ? writer_->done() : InputsSeen();
  const std::vector<int64_t> done = broadcast_numbers(group_, {own.count, own.digest});
  if (done[0] > 0) log::info("Going on after the ", done[0], " ", noun_, " of an earlier attempt");
  if (run_after({done[0], done[1]}, pass)) return;
  log::warning("Starting again, since the inputs are not those of the earlier attempt");
  together(group_, [&] { writer_ ? writer_->start_again() : void(); });
  run_after({}, pass);
}

// False if the inputs do not start with `earlier`. Nothing has been added then.
bool RowJob::run_after(const InputsSeen& earlier, const std::function<void()>& pass) {
  earlier_ = earlier;
  seen_ = {};
  try {
    pass();
  } catch (const AgreedError&) {
    if (!all_reduce_or(group_, differs())) throw;
    return false;
  }
  return !all_reduce_or(group_, !has_caught_up());
}

bool RowJob::is_new(int64_t digest) {
  if (has_caught_up()) return true;
  seen_.add(digest);
  if (differs()) fail("the inputs have changed");
  return false;
}

Results RowJob::as_tensors(const Rows& rows) const {
  std::string lines;
  for (const std::string& line : rows.lines) lines += line + '\n';
  at::Tensor bytes = at::empty({std::ssize(lines)}, at::kByte);
  std::ranges::copy(lines, bytes.data_ptr<uint8_t>());
  return {rows.lines.empty() ? at::empty({0, width_}) : rows.numbers, bytes, to_device(rows.digests, at::kCPU)};
}

void RowJob::write(const Results& round) const {
  together(group_, [&] {
    if (!writer_) return;
    const std::vector<uint8_t> lines = to_vector<uint8_t>(round[1]);
    writer_->append(to_vector<float>(round[0]), std::string(lines.begin(), lines.end()), to_vector<int64_t>(round[2]));
  });
}

int64_t RowJob::add_round(const std::function<Rows()>& work) {
  Results round;
  together(group_, [&] { round = as_tensors(work()); }, Signals::kHeeded);
  for (at::Tensor& tensor : round) tensor = group_.all_gather_uneven(tensor);
  write(round);
  return round[0].size(0);
}

void RowJob::add_images(const Source& source, const LoaderOptions& loader, const std::string& title,
                        const std::function<int64_t(const Sample&)>& digest_of,
                        const std::function<Rows(const Batch&)>& work) {
  const std::function keeps = [&](const Sample& sample) { return is_new(digest_of(sample)); };
  const std::unique_ptr<Source> rest = with_stamps(source, has_caught_up() ? nullptr : keeps);
  for_each_batch(
      group_, *rest, loader, {title, rest->size().value_or(0), "images"}, as_tensors({}),
      [&](const Batch& batch) { return as_tensors(work(batch)); }, [&](const Results& round) { write(round); });
}

void RowJob::finish(const std::function<void(EmbeddingWriter&)>& work) const {
  if (group_.size() == 1) {
    work(*writer_);
  } else {
    run_on_rank0(group_, [&] { work(*writer_); });
  }
}

}  // namespace diptych
