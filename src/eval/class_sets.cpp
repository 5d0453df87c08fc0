#include "eval/class_sets.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "data/classes.h"
#include "data/folders.h"
#include "data/labelled.h"
#include "data/shards/shards.h"
#include "data/tables/lists.h"

namespace diptych {
namespace {

Strings sorted_class_folders(const fs::path& root) { return sorted_classes(list_class_folders(root)); }

Labels imagenet_labels(const fs::path& root, const Strings& folders) {
  const int64_t classes = std::ssize(imagenet().ids);
  if (auto labels = labels_by_wordnet_id(folders)) return *labels;
  if (std::ssize(folders) == classes) return labels_in_order(folders);
  if (auto labels = labels_by_number(folders, classes)) return *labels;
  const auto stranger = std::ranges::find_if(
      folders, [](const std::string& name) { return std::ranges::count(imagenet().ids, name) == 0; });
  fail((root / *stranger).string(),
       " is not named after an ImageNet class, as n01440764 is. For classes of your own, use ",
       "`diptych eval --zeroshot-data`.");
}

Labels listed_labels(const Strings& folders, const Strings& names, const std::string& list) {
  // A list of the folders' own names says which is which, in whatever order it has them.
  if (auto labels = labels_by_name(folders, names)) return *labels;
  if (folders.size() == names.size()) {
    for (int64_t i = 0; i < std::ssize(folders); ++i) {
      const int64_t named = std::ranges::find(names, loosely(folders[i]), loosely) - names.begin();
      if (named == std::ssize(names) || loosely(names[i]) == loosely(folders[i])) continue;
      fail(list, " would call the folder ", folders[i], " '", names[i], "', though it lists '", names[named],
           "' too. List the classes in the folders' sorted order, or spell every one as its folder is spelled.");
    }
    return labels_in_order(folders);
  }
  if (auto labels = labels_by_number(folders, std::ssize(names))) return *labels;
  fail(list, " has ", names.size(), " names for ", folders.size(), " class folders");
}

Strings names_of_folders(Strings folders) {
  const std::optional<Labels> labels = labels_by_wordnet_id(folders);
  for (size_t i = 0; i < folders.size(); ++i)
    folders[i] = labels ? imagenet().names[(*labels)[i]] : replace_all(folders[i], "_", " ");
  return folders;
}

}  // namespace

std::string Prompts::draw(int64_t label, Random& random) const {
  check_labels({label}, {"it"}, std::ssize(class_names));
  return fill_template(templates[random.below(templates.size())], class_names[label]);
}

Strings words_for(const Strings& names, const std::string& address, const PromptFiles& files) {
  Strings words = names_of_folders(names);
  if (!files.class_names.empty()) {
    const Strings listed =
        read_class_names(files.class_names, names.empty() ? std::nullopt : std::optional(names.size()), files.encoding);
    if (names.empty()) words = listed;
    const Labels places = names.empty() ? Labels() : listed_labels(names, listed, files.class_names);
    for (size_t i = 0; i < places.size(); ++i) words[i] = listed[places[i]];
  } else if (labels_by_number(names, INT64_MAX)) {
    fail_usage("the classes of ", address, " are only numbers. Name them with --classnames.");
  }
  if (words.size() < 2) fail("the data has only one class, '", words.at(0), "'. It needs two or more.");
  return words;
}

ClassSet open_imagenet(const std::string& folder, const PromptFiles& files) {
  fs::path root = folder;
  Strings folders = sorted_class_folders(root);
  // ImageNetV2 unpacks into a folder of its own.
  if (folders.size() == 1 && ascii_lower(folders[0]).starts_with("imagenetv2")) {
    root /= folders[0];
    folders = sorted_class_folders(root);
  }
  const Strings names = files.class_names.empty()
                            ? imagenet().names
                            : read_class_names(files.class_names, imagenet().names.size(), files.encoding);
  if (names.size() != imagenet().names.size())
    fail(files.class_names, " has ", names.size(), " names, and ImageNet has 1000");
  const Labels labels = imagenet_labels(root, folders);
  if (folders.size() < names.size()) {
    log::info(folder, " has ", folders.size(), " of ImageNet's classes; its images are scored against all 1000");
  }
  return {open_class_folders(root, folders, labels), {names, read_templates(files.templates, files.encoding)}};
}

ClassSet open_class_set(const std::string& address, const TableOptions& table, const PromptFiles& files) {
  Prompts prompts{.templates = read_templates(files.templates, files.encoding)};
  const PairsSpec spec{.address = address, .table = table, .purpose = Purpose::kValidation};
  Layout layout = find_layout(address, spec.purpose, table);
  if (!layout.is_known()) layout = find_layout(address, spec.purpose, table, DatasetType::kWebDataset);
  if (layout.has_tars()) {
    std::unique_ptr<ShardSource> shards = open_shards(layout, spec, Annotation::kLabel);
    prompts.class_names = files.class_names.empty() ? names_of_folders(shards->class_names())
                                                    : read_class_names(files.class_names, std::nullopt, files.encoding);
    if (prompts.class_names.empty()) fail_usage("shards hold only class numbers. Name the classes with --classnames.");
    return {std::move(shards), prompts};
  }
  if (layout.has_shards() || layout.has_tables()) {
    LabelledData data(spec, layout);
    prompts.class_names = words_for(data.class_names(), address, files);
    return {data.open({std::ssize(prompts.class_names), data.class_names()}, {}), prompts};
  }
  const std::string root = class_folders_of_split(layout.folder, spec.purpose);
  const Strings folders = sorted_class_folders(root);
  prompts.class_names = files.class_names.empty() ? names_of_folders(folders)
                                                  : read_class_names(files.class_names, folders.size(), files.encoding);
  const Labels labels = files.class_names.empty() ? labels_in_order(folders)
                                                  : listed_labels(folders, prompts.class_names, files.class_names);
  return {open_class_folders(root, folders, labels), prompts};
}

ClassSplits open_class_splits(const PairsSpec& train, const PairsSpec& validation, const PromptFiles& files) {
  LabelledData data(train);
  Strings names = data.class_names();
  const Prompts prompts{words_for(names, train.address, files), read_templates(files.templates, files.encoding)};
  const Classes classes{std::ssize(prompts.class_names), std::move(names)};
  ClassSplits splits{{data.open(classes, {}), prompts}, {nullptr, prompts}};
  if (!validation.address.empty()) splits.validation.images = LabelledData(validation).open(classes, {});
  return splits;
}

}  // namespace diptych
