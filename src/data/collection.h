#pragma once

#include <future>

#include "base/json.h"
#include "data/classes.h"
#include "data/datasets.h"

// Data as a person has it, with all its flaws, for the commands that check and clean it.
namespace diptych {

struct CollectionOptions {
  std::string address;
  TableOptions table;
  bool has_labels = false;  // A table has them in the place of captions.
  Purpose purpose = Purpose::kCleaning;
  bool keeps_everything = false;  // See ReadOptions.
  int64_t workers = 4;
};

struct Collection {
  std::string kind;
  Annotation annotation = Annotation::kCaption;
  std::unique_ptr<Source> samples;  // Also those that lack their annotation, or their file.
  Strings class_names;
  Strings other_files;  // Of a folder: neither pictures nor text.

  bool is_annotated(const Sample& sample) const;
  std::string annotation_of(const Sample& sample) const;  // Its caption, or the name of its class.
  std::string fault_of(const Sample& sample) const;       // Its `read_error`, or what it lacks. Empty if it is whole.
};

// A folder has classes if its images all lie in folders and under half have a caption. See `with_captions` for the
// flag. A table has labels if it has no captions.
Collection open_collection(const CollectionOptions& options, bool reports_flaws = false);

// Calls `work` on `workers` threads for every sample that `next` gives, and gives the results to `take` in order.
template <class Work, class Take>
void map_samples(const std::function<std::optional<Sample>()>& next, int64_t workers, const Work& work,
                 const Take& take) {
  constexpr int64_t kSamplesPerWorker = 32;  // Enough that threads seldom wait for the slowest image of a round.
  for (bool has_more = true; has_more;) {
    std::vector<Sample> round;
    while (has_more && std::ssize(round) < workers * kSamplesPerWorker) {
      std::optional<Sample> sample = next();
      has_more = sample.has_value();
      if (sample) round.push_back(std::move(*sample));
    }
    std::vector<std::invoke_result_t<Work, Sample>> results(round.size());
    std::atomic<size_t> taken = 0;
    std::vector<std::future<void>> threads(workers);
    for (std::future<void>& thread : threads) {
      thread = std::async(std::launch::async, [&] {
        for (size_t i = taken++; i < round.size(); i = taken++) results[i] = work(std::move(round[i]));
      });
    }
    for (std::future<void>& thread : threads) thread.get();
    for (auto& result : results) take(std::move(result));
  }
}

// Reads and decodes everything, and returns the findings that docs/cleaning.md lists. For local tars that are whole, it
// writes the counts that training reads.
Json check_data(const CollectionOptions& options);

}  // namespace diptych
