#include "eval/shared_batches.h"

#include "base/signals.h"
#include "dist/agreement.h"
#include "io/digest.h"

namespace diptych {

int64_t check_readable(const Source& source, LoaderOptions loader) {
  loader.workers = loader.batch_size = 1;
  const Batch first = Loader(source, loader).next().value_or(Batch());
  const std::span<uint8_t> pixels = first.pixels.bytes;
  return digest_of(
      {{reinterpret_cast<const char*>(pixels.data()), pixels.size()}, join(first.tokens.ids), join(first.labels)});
}

void for_each_batch(const Group& group, const Source& source, LoaderOptions options, Progress progress,
                    const Results& empty, const std::function<Results(const Batch&)>& work,
                    const std::function<void(const Results&)>& take) {
  options.share = {.index = group.rank(), .readers = group.size(), .run = options.batch_size};
  Loader loader(source, options);
  for (int64_t done = 0;;) {
    Results results = empty;
    const auto own_part = [&] {
      if (const std::optional<Batch> batch = loader.next([] { return stop_signal() != 0; })) results = work(*batch);
    };
    together(group, own_part, Signals::kHeeded);
    for (at::Tensor& result : results) result = group.all_gather_uneven(result);
    if (results[0].size(0) == 0) break;
    take(results);
    progress.set(done += results[0].size(0));
  }
  progress.finish(group.size());
}

}  // namespace diptych
