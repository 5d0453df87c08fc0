#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/strings.h"

// The names of classes, and the numbers that they get.
namespace diptych {

using Labels = std::vector<int64_t>;

// What a model tells apart.
struct Classes {
  int64_t count = 0;
  Strings names;  // Empty if they have only numbers.

  // For people to read: its number if it has no name, and the words for a WordNet id.
  std::string title(int64_t label) const;
  std::string in_words(int64_t label) const;  // The same for a prompt.
};

struct ImageNet {
  Strings ids;  // WordNet's.
  Strings names;
};
const ImageNet& imagenet();

// By name, or by value if all are numbers, so that 10 follows 9.
Strings sorted_classes(Strings names);

// A label of a table, without the spaces and the decimals that spreadsheets and pandas add.
std::string as_class_name(std::string_view label);

// A name as it is compared where no exact match is found.
std::string loosely(const std::string& name);

// Ways to number `names`. Those that can fail give a label to every name or to none.
Labels labels_in_order(const Strings& names);
std::optional<Labels> labels_by_name(const Strings& names, const Strings& known);
std::optional<Labels> labels_by_wordnet_id(const Strings& names);
std::optional<Labels> labels_by_number(const Strings& names, int64_t classes);

// The first of those that says which of a model's `classes` each of a data set's `names` is.
std::optional<Labels> labels_among(const Classes& classes, const Strings& names);

// `count` classes for a new head, which `labels_among` finds all of `names` in. Fails if there are too few.
Classes classes_for(const Strings& names, int64_t count);

}  // namespace diptych
