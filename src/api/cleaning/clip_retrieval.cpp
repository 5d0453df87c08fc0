#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include "api/cleaning/cleaning.h"
#include "api/cleaning/sample_job.h"
#include "base/bytes.h"
#include "base/log.h"
#include "base/multiples.h"
#include "dist/agreement.h"
#include "formats/npy.h"
#include "formats/parquet.h"
#include "io/new_folder.h"

namespace diptych {
namespace {

constexpr int64_t kRowsInPartition = 1'000'000;  // As clip-retrieval's default.

// The files of one partition, whose rows match.
class Partition {
 public:
  Partition(const NewFolder& folder, const std::string& number, int64_t rows, int64_t width, bool has_captions)
      : width_(width) {
    std::vector<TableColumn> columns{{"image_path"}, {"caption"}};
    Strings kinds{"img_emb", "text_emb"};
    columns.resize(has_captions ? 2 : 1);
    kinds.resize(columns.size());
    metadata_ = write_parquet(folder / concat("metadata/metadata_", number, ".parquet"), columns);
    for (const std::string& kind : kinds)
      matrices_.emplace_back(std::make_unique<AtomicFile>(folder / concat(kind, "/", kind, "_", number, ".npy")))
          ->file()
          .write(npy_header(rows, width, "<f2"));
  }

  void add(const SampleRow& row, std::span<const float> numbers) {
    metadata_->add({row.name, row.annotation});
    for (size_t i = 0; i < matrices_.size(); ++i) {
      std::string bytes;
      for (const float value : numbers.subspan(i * width_, width_)) append_numbers(bytes, c10::Half(value).x);
      matrices_[i]->file().write(bytes);
    }
  }

  void commit() {
    metadata_->commit();
    for (const std::unique_ptr<AtomicFile>& matrix : matrices_) matrix->commit();
  }

 private:
  int64_t width_;
  std::unique_ptr<TableWriter> metadata_;
  std::vector<std::unique_ptr<AtomicFile>> matrices_;
};

void write_partitions(const SampleRows& rows, NewFolder& folder, int64_t width, bool has_captions) {
  int64_t total = 0, done = 0;
  rows.for_each([&](const SampleRow& /*row*/) { ++total; });
  const auto digits = static_cast<int>(std::to_string(ceil_div(total, kRowsInPartition)).size());
  std::unique_ptr<Partition> partition;
  rows.for_each([&](const SampleRow& row) {
    if (done % kRowsInPartition == 0)
      partition = std::make_unique<Partition>(folder, string_printf("%0*ld", digits, done / kRowsInPartition),
                                              std::min(kRowsInPartition, total - done), width, has_captions);
    partition->add(row, rows.numbers_of(row));
    ++done;
    if (done % kRowsInPartition == 0 || done == total) partition->commit();
  });
  folder.commit();
  log::info("Wrote the embeddings of ", counted(total, has_captions ? "pair" : "image"));
}

}  // namespace

void embed_for_clip_retrieval(const Group& group, const CleaningOptions& options) {
  const at::NoGradGuard no_grad;
  std::unique_ptr<NewFolder> folder;
  Collection data;
  std::unique_ptr<Embedder> model;
  std::unique_ptr<SampleJob> job;
  together(group, [&] {
    require_parquet();
    if (group.is_rank0()) folder = std::make_unique<NewFolder>(options.output);
    try {
      data = open_collection(options.input);
    } catch (const MissingColumn&) {
      if (options.input.table.names_caption_column) throw;
    }
    if (!data.samples || data.annotation != Annotation::kCaption)
      data = {.annotation = Annotation::kNone,
              .samples = std::move(open_images({options.input.address}, options.input.table)[0])};
    model = std::make_unique<Embedder>(options.inference, start_runtime(options.inference.runtime, group.local_rank()));
    if (folder) folder->keep_scratch(true);
    job = std::make_unique<SampleJob>(group, *model, NewFolder::scratch_of(options.output) / "embeddings",
                                      model->identity().width * (data.annotation == Annotation::kCaption ? 2 : 1),
                                      "clip-retrieval", "embeddings");
  });
  const bool has_captions = data.annotation == Annotation::kCaption;
  const auto embed = [&](const Batch& batch) {
    const at::Tensor images = run_on_distinct_images(*model, batch);
    return has_captions ? at::cat({images, finite_on_host(model->run(batch.tokens))}, 1) : images;
  };
  job->run({&data, 1}, "Embedding", embed,
           [&](const SampleRows& rows) { write_partitions(rows, *folder, model->identity().width, has_captions); });
}

}  // namespace diptych
