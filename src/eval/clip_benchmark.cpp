#include "eval/clip_benchmark.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include "data/labelled.h"
#include "data/shards/pattern.h"
#include "data/shards/tar.h"
#include "data/tables/lists.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/ranks.h"
#include "eval/shared_batches.h"
#include "eval/zero_shot.h"
#include "formats/npy.h"
#include "io/text_file.h"

namespace diptych {
namespace {

std::string word_in(const fs::path& file) { return ascii_lower(trim(read_text_file(file))); }

std::vector<std::vector<bool>> read_label_sets(const std::string& shards, size_t classes) {
  std::vector<std::vector<bool>> sets;
  for (const std::string& shard : expand_braces(shards)) {
    in_context(shard, [&] {
      for (TarReader tar(open_stream(shard), shard); const std::optional<std::string> name = tar.next();) {
        if (name->ends_with(".npy"))
          sets.push_back(in_context(*name, [&] { return read_npy_flags(tar.read(), classes); }));
      }
    });
  }
  return sets;
}

at::Tensor no_rows(const Clip& model) { return model.logit_scale().value().new_empty({0, model.config().embed_dim}); }

at::Tensor all_images(const Clip& model, const Source& images, int64_t size, const LoaderOptions& loader,
                      const Group& group) {
  std::vector<at::Tensor> parts;
  for_each_batch(
      group, images, model.feeding(loader), {"Embedding", size, "images"}, {no_rows(model)},
      [&](const Batch& batch) { return Results{model.encode_images(batch)}; },
      [&](const Results& round) { parts.push_back(round[0]); });
  return at::cat(parts);
}

at::Tensor all_texts(const Clip& model, std::span<const std::string> texts, size_t batch_size, const Group& group) {
  const size_t end = texts.size() * (group.rank() + 1) / group.size();
  std::vector parts{no_rows(model)};
  together(group, [&] {
    for (size_t first = texts.size() * group.rank() / group.size(); first < end; first += batch_size)
      parts.push_back(
          model.encode_texts(model.tokenizer().encode(texts.subspan(first, std::min(batch_size, end - first)))));
  });
  return group.all_gather_uneven(at::cat(parts));
}

Json retrieval_metrics(const at::Tensor& images, const at::Tensor& texts, const std::vector<int64_t>& image_of_text) {
  const std::vector<int64_t> numbers = counting_to(images.size(0));
  const std::vector<int64_t> of_images = ranks_of_matches(texts, image_of_text, images, numbers);
  const std::vector<int64_t> of_texts = ranks_of_matches(images, numbers, texts, image_of_text);
  Json metrics;
  for (const int64_t k : {1, 5, 10}) {
    metrics[concat("image_retrieval_recall@", k)] = recall_at(of_images, k);
    metrics[concat("text_retrieval_recall@", k)] = recall_at(of_texts, k);
  }
  return metrics;
}

Json accuracy_metrics(const at::Tensor& images, const at::Tensor& classifier, const std::vector<int64_t>& labels) {
  const std::vector<int64_t> ranks = ranks_of_matches(images, labels, classifier, counting_to(classifier.size(0)));
  std::map<int64_t, std::vector<int64_t>> by_class;
  for (size_t i = 0; i < ranks.size(); ++i) by_class[labels[i]].push_back(ranks[i]);
  double recalls = 0;
  for (const auto& [label, own] : by_class) recalls += recall_at(own, 1);
  return {{"acc1", recall_at(ranks, 1)},
          {"acc5", classifier.size(0) >= 5 ? Json(recall_at(ranks, 5)) : Json()},
          {"mean_per_class_recall", recalls / static_cast<double>(by_class.size())}};
}

Json precision_metrics(const at::Tensor& images, const at::Tensor& classifier,
                       const std::vector<std::vector<bool>>& label_sets) {
  const at::Tensor scores = classifier.mm(images.t()).cpu();
  check_finite(scores.sum());
  double total = 0;
  for (int64_t label = 0; label < scores.size(0); ++label) {
    double seen = 0, found = 0, precisions = 0;
    for (const int64_t image : to_vector<int64_t>(scores[label].argsort(/*stable=*/true, 0, /*descending=*/true))) {
      ++seen;
      if (label_sets[image][label]) precisions += ++found / seen;
    }
    total += precisions / std::max(found, 1.0);
  }
  return {{"mean_average_precision", total / static_cast<double>(scores.size(0))}};
}

}  // namespace

ClipBenchmark::ClipBenchmark(const fs::path& folder, PromptFiles files) {
  const fs::path count_file = folder / "test" / "nshards.txt", type_file = folder / "dataset_type.txt";
  if (!is_file(count_file)) fail(folder.string(), " is not in CLIP_benchmark's layout: it has no test/nshards.txt");
  const int64_t count = parse_int(word_in(count_file)).value_or(0);
  if (count < 1) fail(count_file.string(), " does not hold a number of shards");
  shards_ = concat((folder / "test").string(), "/{0..", count - 1, "}.tar");
  const std::string type = is_file(type_file) ? word_in(type_file) : "classification";
  if (type != "classification" && type != "multilabel" && type != "retrieval")
    fail(type_file.string(), ": '", type, "' is not one of classification, multilabel, retrieval");
  if (type != "retrieval") {
    if (files.class_names.empty()) files.class_names = folder / kClassNamesFile;
    if (files.templates.empty()) files.templates = folder / "zeroshot_classification_templates.txt";
    prompts_ = {read_class_names(files.class_names, std::nullopt, files.encoding),
                read_templates(files.templates, files.encoding)};
  } else if (!files.class_names.empty() || !files.templates.empty()) {
    fail_usage(folder.string(), " is for retrieval, which takes no --classnames or --templates");
  }
  read_annotations(type);
}

void ClipBenchmark::read_annotations(const std::string& type) {
  const bool has_sets = type == "multilabel";
  const Annotation annotation = has_sets              ? Annotation::kNone
                                : type == "retrieval" ? Annotation::kCaption
                                                      : Annotation::kLabel;
  images_ = open_shards(shards_, {.reading = {annotation}});
  for (const auto stream = images_->in_order({}); const std::optional<Sample> sample = stream->next(); ++size_) {
    if (annotation == Annotation::kLabel) {
      check_labels({sample->label}, {sample->name}, std::ssize(prompts_.class_names));
      labels_.push_back(sample->label);
    }
    for (const std::string_view line : split_lines(sample->caption)) captions_.emplace_back(line);
    image_of_caption_.resize(captions_.size(), size_);
  }
  if (!has_sets) return;
  label_sets_ = read_label_sets(shards_, prompts_.class_names.size());
  if (std::ssize(label_sets_) != size_)
    fail(shards_, " has ", size_, " images and ", label_sets_.size(), " .npy members");
}

Json ClipBenchmark::operator()(const Clip& model, LoaderOptions loader, const Group& group) const {
  const at::NoGradGuard no_grad;
  loader.pixel_mode = PixelMode::kRaw;  // As published scores read them.
  const at::Tensor images = all_images(model, *images_, size_, loader, group);
  const at::Tensor texts = captions_.empty() ? cached_classifier(model, prompts_, group)
                                             : all_texts(model, captions_, loader.batch_size, group);
  Json metrics;
  together(group, [&] {
    metrics = !captions_.empty() ? retrieval_metrics(images, texts, image_of_caption_)
              : labels_.empty()  ? precision_metrics(images, texts, label_sets_)
                                 : accuracy_metrics(images, texts, labels_);
  });
  return metrics;
}

}  // namespace diptych
