#include <ATen/core/grad_mode.h>

#include <cmath>
#include <unordered_set>

#include "api/embedder.h"
#include "api/jobs.h"
#include "api/row_job.h"
#include "base/bytes.h"
#include "base/lines.h"
#include "base/progress.h"
#include "base/secrets.h"
#include "data/folders.h"
#include "data/texts.h"
#include "dist/agreement.h"
#include "formats/npy.h"
#include "io/digest.h"
#include "io/outputs.h"
#include "pretrained/load.h"

namespace diptych {
namespace {

// How X.txt spells an input, without the line's end.
std::string as_name_line(std::string_view name) { return replace_all(replace_all(name, "\n", "\\n"), "\r", "\\r"); }

// 0 unless it is a matrix whose first row has unit length.
int64_t count_embeddings(std::string_view file) {
  const auto shape = npy_matrix_shape(file);
  if (!shape) return 0;
  ByteReader row(file, kNpyHeaderBytes);
  double squares = 0;
  for (int64_t i = 0; i < (*shape)[1]; ++i) squares += std::pow(row.read<float>(), 2);
  return std::abs(squares - 1) < 0.02 ? (*shape)[0] : 0;
}

bool are_these_texts(std::string_view lines, const Texts& texts) {
  for (Texts::Reader reader(texts); reader.has_more() && !lines.empty();) {
    if (take_line(lines) != as_name_line(reader.next())) return false;
  }
  return lines.empty();
}

// Shards would have to be read for their names, and a folder may have lost a photo, so for those the start is enough.
bool are_these_images(std::string_view lines, const EmbedOptions& options,
                      const std::vector<std::unique_ptr<Source>>& images) {
  std::unordered_set<std::string> names;
  for (const std::string& address : options.images) {
    if (is_folder(address)) names.insert((fs::path(address) / "").string());
  }
  for (const std::unique_ptr<Source>& source : images) {
    for (const std::string& shard : source->shards()) names.insert(shown_address(shard) + "/");
    if (!source->shards().empty()) continue;
    for (const auto stream = source->in_order({}); const std::optional<Sample> sample = stream->next();)
      names.insert(as_name_line(sample->name));
  }
  const auto is_input = [&](const std::string& line) {
    for (size_t slash = line.find('/'); slash != std::string::npos; slash = line.find('/', slash + 1)) {
      if (names.contains(line.substr(0, slash + 1)) && has_image_ending(line)) return true;
    }
    return names.contains(line);
  };
  while (!lines.empty()) {
    if (!is_input(std::string(take_line(lines)))) return false;
  }
  return true;
}

// Fails unless the X.npy and the X.txt that would be replaced are earlier outputs. `texts` is null for images.
void check_outputs_replaceable(const EmbedOptions& options, const std::vector<std::unique_ptr<Source>>& images,
                               const Texts* texts) {
  const fs::path& rows = options.output;
  const fs::path names = EmbeddingWriter::names_beside(rows);
  for (const std::string& address : options.images) {
    if (is_same_file(address, names))
      fail_usage("the names would be written over ", address, ". Choose another --output.");
  }
  check_replaceable(rows, "a file of embeddings", "--output",
                    [](std::string_view file) { return count_embeddings(file) > 0; });
  if (is_same_file(options.texts_file(), names)) return;  // It is then left alone.
  // Without its mark, it must go with the rows, and name only what this command is given.
  const auto is_earlier_output = [&](std::string_view lines) {
    if (EmbeddingWriter::is_marked(names, lines)) return true;
    if (!is_file(rows) || count_embeddings(map_file(rows).bytes) != count_lines(lines)) return false;
    return texts != nullptr ? are_these_texts(lines, *texts) : are_these_images(lines, options, images);
  };
  check_replaceable(names, "a list of names that embed wrote", "--output", is_earlier_output);
}

int64_t digest_of_input(std::string_view name, int64_t image) { return digest_of({name, std::to_string(image)}); }

// Texts have no `stamps`.
RowJob::Rows rows_of(const at::Tensor& embeddings, std::span<const std::string> names,
                     std::span<const int64_t> stamps = {}) {
  RowJob::Rows rows{finite_on_host(embeddings)};
  for (size_t i = 0; i < names.size(); ++i) {
    rows.lines.push_back(as_name_line(names[i]));
    rows.digests.push_back(digest_of_input(names[i], stamps.empty() ? 0 : stamps[i]));
  }
  return rows;
}

class EmbedJob {
 public:
  EmbedJob(const Group& group, const EmbedOptions& options) : group_(group), options_(options) {
    together(group, [&] { open(); });
    connect_devices(group, model_->runtime().device, options.backend);
  }

  void run() {
    job_->run([&] {
      for (const std::unique_ptr<Source>& source : sources_) embed_images(*source);
      if (sources_.empty()) embed_texts();
    });
    job_->finish([&](EmbeddingWriter& writer) {
      check_outputs_replaceable(options_, sources_, texts_.get());  // Days may have passed.
      writer.commit();
    });
  }

 private:
  void open() {
    if (options_.texts == "-" && group_.size() > 1)
      fail_usage("several ranks cannot share standard input. Name a file.");
    sources_ = open_images(options_.images, options_.table);
    if (!options_.texts.empty()) texts_ = std::make_unique<Texts>(options_.texts, options_.table);
    if (texts_ && texts_->size() == 0) fail(options_.texts, " is empty");
    if (group_.is_rank0()) check_outputs_replaceable(options_, sources_, texts_.get());
    const InferenceOptions& inference = options_.inference;
    const Runtime runtime = start_runtime(inference.runtime, group_.local_rank());
    const ResolvedModel resolved = resolve_model(inference.model);
    const int64_t digest = identify(resolved, runtime, inference.loader.pixel_mode).digest;
    model_ = load_clip(resolved, runtime);
    job_ = std::make_unique<RowJob>(group_, options_.output, model_->config().embed_dim, digest, "embeddings",
                                    options_.texts_file());
  }

  void embed_images(const Source& source) const {
    job_->add_images(
        source, model_->feeding(options_.inference.loader), "Embedding",
        [](const Sample& sample) { return digest_of_input(sample.name, sample.stamp); },
        [&](const Batch& batch) { return rows_of(model_->encode_images(batch), batch.names, batch.stamps); });
  }

  // This rank's batch of the next round.
  RowJob::Rows next_texts(Texts::Reader& rest) const {
    const int64_t batch_size = options_.inference.loader.batch_size;
    while (!job_->has_caught_up() && rest.has_more()) job_->is_new(digest_of_input(rest.next(), 0));
    std::vector<std::string> texts;
    for (int64_t i = 0; i < batch_size * group_.size() && rest.has_more(); ++i) {
      const std::string_view line = rest.next();
      if (i / batch_size == group_.rank()) texts.emplace_back(line);
    }
    return texts.empty() ? RowJob::Rows() : rows_of(model_->encode_texts(model_->tokenizer().encode(texts)), texts);
  }

  void embed_texts() const {
    Texts::Reader rest(*texts_);
    Progress progress("Embedding", texts_->size(), "texts");
    for (int64_t done = 0; rest.has_more();) progress.set(done += job_->add_round([&] { return next_texts(rest); }));
    progress.finish(group_.size());
  }

  const Group& group_;
  const EmbedOptions& options_;
  std::vector<std::unique_ptr<Source>> sources_;
  std::unique_ptr<Texts> texts_;
  std::unique_ptr<Clip> model_;
  std::unique_ptr<RowJob> job_;
};

}  // namespace

std::string outline_of(const EmbedOptions& options) {
  constexpr size_t kBytesCompared = 1 << 20;
  constexpr int64_t kSizesCompared = 100;
  Sha256 hash;
  hash.add(fs::absolute(options.output).string());
  if (is_file(options.texts)) {
    const MappedFile texts = map_file(options.texts);
    hash.add(std::to_string(texts.bytes.size())).add(texts.bytes.substr(0, kBytesCompared));
  }
  for (const std::unique_ptr<Source>& source : open_images(options.images, options.table)) {
    if (const std::span<const std::string> shards = source->shards(); !shards.empty()) {
      std::error_code ignored;
      hash.add(concat(shards[0], " ", shards.size(), " ", fs::file_size(shards[0], ignored)));
      continue;
    }
    const std::unique_ptr<SampleStream> stream = source->in_order({});
    for (int64_t i = 0; const std::optional<Sample> sample = stream->next(); ++i) {
      hash.add(sample->name);
      if (std::error_code ignored; i < kSizesCompared)
        hash.add(std::to_string(fs::file_size(std::get<FileRange>(sample->image).path, ignored)));
    }
  }
  return hash.finish();
}

void embed(const Group& group, const EmbedOptions& options) {
  const at::NoGradGuard no_grad;
  EmbedJob(group, options).run();
}

}  // namespace diptych
