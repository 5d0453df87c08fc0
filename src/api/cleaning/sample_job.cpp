#include "api/cleaning/sample_job.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include "base/lines.h"
#include "base/log.h"
#include "device/transfer.h"
#include "io/digest.h"

namespace diptych {
namespace {

constexpr int64_t kSampleRowsVersion = 1;
constexpr int64_t kFaultsListed = 20;

int64_t digest_of_sample(const Sample& sample) {
  return digest_of({sample.name, sample.caption, concat(sample.label, " ", sample.stamp)});
}

}  // namespace

at::Tensor SampleRows::matrix() const {
  return at::from_blob(const_cast<float*>(written_.rows.data()), {std::ssize(written_.rows) / width_, width_},
                       at::kFloat);
}

int64_t SampleRows::for_each(const std::function<void(const SampleRow&)>& take) const {
  int64_t bad = 0;
  SampleRow row;
  for (std::string_view lines = written_.lines.bytes; !lines.empty(); ++row.number, ++row.place) {
    const Json line = parse_json(take_line(lines));
    if (std::exchange(row.collection, line.at(0)) != row.collection) row.place = 0;
    if (line.size() == 1) {
      ++bad;
      continue;
    }
    row = {row.number, row.collection,          row.place, line.at(1), line.at(2), line.at(3), line.at(4),
           line.at(5), {line.at(6), line.at(7)}};
    take(row);
  }
  return bad;
}

SampleJob::SampleJob(const Group& group, const Embedder& model, const fs::path& output, int64_t width,
                     const std::string& settings, const std::string& noun)
    : model_(model),
      width_(width),
      job_(group, output, width,
           digest_of({concat(kSampleRowsVersion, " ", model.identity().digest, " ", width), settings}), noun) {}

RowJob::Rows SampleJob::rows_of(const Collection& collection, int64_t number, const Batch& batch, const Work& work) {
  RowJob::Rows rows{at::zeros({std::ssize(batch.notes), width_})};
  std::vector<int64_t> decoded;
  for (const auto& [sample, size, sha256] : batch.notes) {
    if (sample.read_error.empty()) decoded.push_back(std::ssize(rows.lines));
    const std::string fault = collection.fault_of(sample);
    if (!fault.empty() && faults_++ < kFaultsListed) log::own_warning("Left out: ", fault);
    rows.lines.push_back(as_line(fault.empty()
                                     ? Json{number, sample.name, sample.key(), collection.annotation_of(sample), sha256,
                                            sample.label, size.width, size.height}
                                     : Json::array({number})));
    rows.digests.push_back(digest_of_sample(sample));
  }
  if (!decoded.empty()) rows.numbers.index_copy_(0, to_device(decoded, at::kCPU), work(batch));
  return rows;
}

void SampleJob::run(std::span<const Collection> collections, const std::string& title, const Work& work,
                    const std::function<void(const SampleRows&)>& finish) {
  LoaderOptions loader = model_.feeding();
  loader.leaves_bad_out = loader.takes_notes = true;
  job_.run([&] {
    for (int64_t i = 0; i < std::ssize(collections); ++i)
      job_.add_images(*collections[i].samples, loader, title, digest_of_sample,
                      [&](const Batch& batch) { return rows_of(collections[i], i, batch, work); });
  });
  job_.finish([&](EmbeddingWriter& writer) {
    const SampleRows rows(writer.written(), width_);
    const int64_t total = writer.done().count, bad = rows.for_each([](const SampleRow& /*row*/) {});
    if (bad == total) {
      writer.discard();
      fail("no sample can be used");
    }
    if (bad > 0) log::warning("Left out ", bad, " of ", total, " samples. `diptych data check` names them all.");
    finish(rows);
    writer.discard();
  });
}

at::Tensor run_on_distinct_images(const Embedder& model, const Batch& batch) {
  std::vector<int64_t> distinct, places;
  for (int64_t i = 0; i < batch.size(); ++i) {
    if (i == 0 || batch.image_ids[i] != batch.image_ids[i - 1]) distinct.push_back(i);
    places.push_back(std::ssize(distinct) - 1);
  }
  if (distinct.size() == places.size()) return finite_on_host(model.run(batch));
  return finite_on_host(model.run(batch.subset(distinct))).index_select(0, to_device(places, at::kCPU));
}

}  // namespace diptych
