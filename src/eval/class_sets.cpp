#include "eval/class_sets.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "base/resources.h"
#include "data/folders.h"
#include "data/shards.h"
#include "io/text_file.h"

namespace diptych {
namespace {

using Strings = std::vector<std::string>;
using Labels = std::vector<int64_t>;

struct ImageNet {
  Strings ids;
  Strings names;
};

const ImageNet& imagenet() {
  static const ImageNet classes = [] {
    ImageNet read;
    for (const std::string_view line : split_lines(resource("imagenet_classes.txt"))) {
      read.ids.emplace_back(line.substr(0, line.find(' ')));
      read.names.emplace_back(line.substr(line.find(' ') + 1));
    }
    return read;
  }();
  return classes;
}

Strings read_list(const std::string& path) {
  Strings entries;
  for (const std::string& line : read_lines(path)) {
    if (!trim(line).empty()) entries.emplace_back(trim(line));
  }
  if (entries.empty()) fail(path, " is empty");
  return entries;
}

Strings read_templates(const std::string& path) {
  if (path.empty()) {
    const std::vector<std::string_view> lines = split_lines(resource("imagenet_templates.txt"));
    return {lines.begin(), lines.end()};
  }
  Strings templates = read_list(path);
  for (std::string& text : templates) {
    text = replace_all(text, "{c}", "{}");  // CLIP_benchmark's spelling.
    if (text.find("{}") == std::string::npos) fail(path, ": the template '", text, "' has no {} for the class name");
  }
  return templates;
}

// Each folder's label, if `label_of` gives every one a label below `classes`.
template <class LabelOf>
std::optional<Labels> label_all(const Strings& folders, size_t classes, const LabelOf& label_of) {
  Labels labels;
  for (const std::string& folder : folders) {
    labels.push_back(label_of(folder));
    if (labels.back() < 0 || labels.back() >= static_cast<int64_t>(classes)) return std::nullopt;
  }
  return labels;
}

int64_t label_of_wordnet_id(const std::string& id) {
  return std::ranges::find(imagenet().ids, id) - imagenet().ids.begin();
}

int64_t label_of_number(const std::string& name) { return parse_int(name).value_or(-1); }

Labels in_order(const Strings& folders) {
  Labels labels(folders.size());
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

// Sorted by name, or by value if all are numbers, so that 10 follows 9.
Strings sorted_class_folders(const fs::path& root) {
  Strings folders = list_class_folders(root);
  if (label_all(folders, INT32_MAX, label_of_number)) std::ranges::sort(folders, {}, label_of_number);
  return folders;
}

Labels imagenet_labels(const fs::path& root, const Strings& folders) {
  const size_t classes = imagenet().ids.size();
  if (auto labels = label_all(folders, classes, label_of_wordnet_id)) return *labels;
  if (folders.size() == classes) return in_order(folders);
  if (auto labels = label_all(folders, classes, label_of_number)) return *labels;
  const auto stranger = std::ranges::find_if(
      folders, [](const std::string& name) { return std::ranges::count(imagenet().ids, name) == 0; });
  fail((root / *stranger).string(),
       " is not named after an ImageNet class, as n01440764 is. For classes of your own, use ",
       "`diptych eval --zeroshot-data`.");
}

Labels listed_labels(const Strings& folders, const Strings& names, const std::string& list) {
  // A list of the folders' own names says which is which, in whatever order it has them.
  const auto loosely = [](const std::string& name) { return ascii_lower(replace_all(name, "_", " ")); };
  const auto label_of_name = [&](const std::string& folder) {
    return std::ranges::find(names, loosely(folder), loosely) - names.begin();
  };
  if (auto labels = label_all(folders, names.size(), label_of_name)) return *labels;
  if (folders.size() == names.size()) {
    for (int64_t i = 0; i < std::ssize(folders); ++i) {
      const int64_t named = label_of_name(folders[i]);
      if (named == std::ssize(names) || loosely(names[i]) == loosely(folders[i])) continue;
      fail(list, " would call the folder ", folders[i], " '", names[i], "', though it lists '", names[named],
           "' too. List the classes in the folders' sorted order, or spell every one as its folder is spelled.");
    }
    return in_order(folders);
  }
  if (auto labels = label_all(folders, names.size(), label_of_number)) return *labels;
  fail(list, " has ", names.size(), " names for ", folders.size(), " class folders");
}

Strings names_of_folders(Strings folders) {
  const bool wordnet = label_all(folders, imagenet().ids.size(), label_of_wordnet_id).has_value();
  for (std::string& name : folders) {
    name = wordnet ? imagenet().names[label_of_wordnet_id(name)] : replace_all(name, "_", " ");
  }
  return folders;
}

}  // namespace

ClassSet open_imagenet(const std::string& folder, const PromptFiles& files) {
  fs::path root = folder;
  Strings folders = sorted_class_folders(root);
  // ImageNetV2 unpacks into a folder of its own.
  if (folders.size() == 1 && ascii_lower(folders[0]).starts_with("imagenetv2")) {
    root /= folders[0];
    folders = sorted_class_folders(root);
  }
  const Strings names = files.class_names.empty() ? imagenet().names : read_list(files.class_names);
  if (names.size() != imagenet().names.size())
    fail(files.class_names, " has ", names.size(), " names, and ImageNet has 1000");
  const Labels labels = imagenet_labels(root, folders);
  if (folders.size() < names.size()) {
    log::info(folder, " has ", folders.size(), " of ImageNet's classes; its images are scored against all 1000");
  }
  return {open_class_folders(root, folders, labels), {names, read_templates(files.templates)}};
}

ClassSet open_class_set(const std::string& address, const PromptFiles& files) {
  Prompts prompts{.templates = read_templates(files.templates)};
  if (!files.class_names.empty()) prompts.class_names = read_list(files.class_names);
  if (std::error_code ignored; !fs::is_directory(address, ignored)) {
    std::unique_ptr<Source> shards = open_shards(address, {.reading = {Annotation::kLabel}});
    if (files.class_names.empty()) fail_usage("shards hold only class numbers. Name the classes with --classnames.");
    return {std::move(shards), prompts};
  }
  const Strings folders = sorted_class_folders(address);
  if (files.class_names.empty()) prompts.class_names = names_of_folders(folders);
  const Labels labels =
      files.class_names.empty() ? in_order(folders) : listed_labels(folders, prompts.class_names, files.class_names);
  return {open_class_folders(address, folders, labels), prompts};
}

}  // namespace diptych
