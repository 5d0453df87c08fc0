#pragma once

#include <string>
#include <vector>

#include "base/strings.h"
#include "data/datasets.h"

// Labelled images, and the words to classify them by.
namespace diptych {

struct Prompts {
  std::vector<std::string> class_names;
  std::vector<std::string> templates;  // `{}` stands for the class name.
  bool operator==(const Prompts&) const = default;

  // One of the prompts of a class.
  std::string draw(int64_t label, Random& random) const;
};

inline std::string fill_template(const std::string& text, const std::string& class_name) {
  return replace_all(text, "{}", class_name);
}

struct ClassSet {
  std::unique_ptr<Source> images;
  Prompts prompts;
};

// Files with one entry a line. An empty path means the default: ImageNet's 80 templates, and the set's own names.
struct PromptFiles {
  std::string class_names;
  std::string templates;
  std::string encoding;
};

// The words for the classes that a data set has `names` for. A list of names is in the classes' order.
Strings words_for(const Strings& names, const std::string& address, const PromptFiles& files);

// Class folders named by WordNet id or by class number. Some may be absent; the classes are always all 1000.
ClassSet open_imagenet(const std::string& folder, const PromptFiles& files);

// Class folders, named after their classes unless there is a list of names; or any other labelled data.
ClassSet open_class_set(const std::string& address, const TableOptions& table, const PromptFiles& files);

// Any labelled data, and perhaps more of it, which may lack some classes. A list of names is in the classes' order.
struct ClassSplits {
  ClassSet train, validation;  // The second has no images if its address is empty.
};
ClassSplits open_class_splits(const PairsSpec& train, const PairsSpec& validation, const PromptFiles& files);

}  // namespace diptych
