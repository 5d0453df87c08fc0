#pragma once

#include "api/embedder.h"
#include "api/row_job.h"
#include "data/collection.h"

namespace diptych {

// A sample that could be used, as a SampleJob has kept it.
struct SampleRow {
  int64_t number = 0;                 // Among the rows of all collections, those of bad samples too.
  int64_t collection = 0, place = 0;  // Its place is in the stored order.
  std::string name, key, annotation, sha256;
  int64_t label = -1;
  Size size;
};

// The results of a SampleJob, which stay on disk.
class SampleRows {
 public:
  SampleRows(EmbeddingWriter::Written written, int64_t width) : written_(std::move(written)), width_(width) {}

  at::Tensor matrix() const;  // With a row of zeros for each bad sample.
  std::span<const float> numbers_of(const SampleRow& row) const {
    return written_.rows.subspan(row.number * width_, width_);
  }

  // Returns the number of bad samples, which it passes over.
  int64_t for_each(const std::function<void(const SampleRow&)>& take) const;

 private:
  EmbeddingWriter::Written written_;
  int64_t width_;
};

// A RowJob over the samples of collections. Bad samples are left out with a warning.
class SampleJob {
 public:
  // Gives a row for each of a batch's images.
  using Work = std::function<at::Tensor(const Batch&)>;

  // Not a collective. `settings` tell this job from others with the same model.
  SampleJob(const Group& group, const Embedder& model, const fs::path& output, int64_t width,
            const std::string& settings, const std::string& noun);

  // `finish` makes the output, on rank 0. The rows are deleted after it.
  void run(std::span<const Collection> collections, const std::string& title, const Work& work,
           const std::function<void(const SampleRows&)>& finish);

 private:
  RowJob::Rows rows_of(const Collection& collection, int64_t number, const Batch& batch, const Work& work);

  const Embedder& model_;
  int64_t width_;
  RowJob job_;
  int64_t faults_ = 0;
};

// As `model.run`, checked. An image that repeats, for its several captions, goes through the model once.
at::Tensor run_on_distinct_images(const Embedder& model, const Batch& batch);

}  // namespace diptych
