#include "data/labelled.h"

#include <algorithm>
#include <set>

#include "data/cifar.h"
#include "data/folders.h"
#include "data/indexed_source.h"

namespace diptych {
namespace {

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::vector<Sample> list_class_images(const fs::path& root) {
  const Strings folders = list_class_folders(root);
  const Splits splits = find_splits(root);
  if (!splits.train.empty() && !splits.validation.empty() && folders.size() <= 3) {
    fail_usage(root.string(), " holds ", join(folders),
               ", which are not classes. Name one of them, or give --dataset-path.");
  }
  std::vector<Sample> samples;
  for (const std::string& folder : folders) {
    std::vector<Sample> found = list_images(root / folder);
    // Leaving it out would shift the numbers of the classes after it.
    if (found.empty()) fail("the class folder ", (root / folder).string(), " holds no images");
    for (Sample& sample : found) samples.emplace_back(std::move(sample)).caption = folder;
  }
  return samples;
}

std::vector<Sample> all_of(const Source& source) {
  std::vector<Sample> samples;
  for (const auto stream = source.in_order({}); std::optional<Sample> sample = stream->next();)
    samples.push_back(std::move(*sample));
  return samples;
}

}  // namespace

LabelledData::LabelledData(PairsSpec spec) : spec_(std::move(spec)) {
  spec_.shards.reading.annotation = Annotation::kLabel;
  if (spec_.type == DatasetType::kSynthetic) return;
  const bool is_cifar = is_cifar_address(spec_.address);
  if (is_cifar || is_folder(spec_.address)) {
    refuse_shard_options(spec_);
    samples_ = is_cifar ? read_cifar(spec_.address) : list_class_images(spec_.address);
  } else if (type_of(spec_) == DatasetType::kCsv) {
    refuse_shard_options(spec_);
    samples_ = all_of(*open_table(spec_.address, spec_.table, Annotation::kLabel));
  } else {
    shards_ = open_shards(spec_.address, spec_.shards);
  }
  number_captions();
}

// Until now a sample's caption has held the name of its class.
void LabelledData::number_captions() {
  std::set<std::string> distinct;
  for (const Sample& sample : samples_) distinct.emplace(trim(sample.caption));
  names_ = sorted_classes({distinct.begin(), distinct.end()});
  std::map<std::string_view, int64_t> places;
  for (const std::string& name : names_) places.emplace(name, places.size());
  for (Sample& sample : samples_) {
    sample.label = places.at(trim(sample.caption));
    sample.caption.clear();
  }
}

std::unique_ptr<Source> LabelledData::open(const Classes& classes, Size size) {
  if (spec_.type == DatasetType::kSynthetic) return generated_source(synthetic_size(spec_), size, classes.count);
  if (shards_) {
    const std::optional<Labels> numbers = labels_by_number(classes.names, INT64_MAX);
    if (numbers && *numbers != labels_in_order(classes.names)) {
      fail("the model's classes are named ", join_some(classes.names, 3), ", and shards count classes from 0. Give ",
           spec_.address, " as class folders or a table.");
    }
    return std::move(shards_);
  }
  const std::optional<Labels> labels = labels_among(classes, names_);
  if (!labels) {
    Strings strangers = names_;
    std::erase_if(strangers,
                  [&](const std::string& name) { return labels_by_name({name}, classes.names).has_value(); });
    fail(spec_.address, " has classes that the model does not: ", join_some(strangers, 5), ". The model has ",
         classes.names.empty() ? concat(classes.count, " with no names") : join_some(classes.names, 5), ".");
  }
  for (Sample& sample : samples_) sample.label = (*labels)[sample.label];
  return indexed_source(std::move(samples_));
}

Splits find_splits(const fs::path& folder) {
  if (!is_folder(folder)) fail("cannot find the folder ", folder.string());
  for (const fs::path& place : {folder, folder / "cifar-10-batches-bin"}) {
    if (is_cifar_address(place)) return {place.string(), (place / kCifarTestFile).string()};
  }
  if (is_folder(folder / "cifar-10-batches-py")) {
    fail(folder.string(),
         " holds CIFAR-10's Python version. Unpack its binary version, cifar-10-binary.tar.gz, there.");
  }
  const auto first_of = [&](std::initializer_list<const char*> names) {
    const auto* found = std::ranges::find_if(names, [&](const char* name) { return is_folder(folder / name); });
    return found == names.end() ? std::string() : (folder / *found).string();
  };
  return {first_of({"train"}), first_of({"validation", "val", "test"})};
}

void check_labels(const Labels& labels, const Strings& sample_names, int64_t classes) {
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] >= 0 && labels[i] < classes) continue;
    fail(sample_names[i], " has class ", labels[i], ", and there are ", classes, " classes, counted from 0");
  }
}

}  // namespace diptych
