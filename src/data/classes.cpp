#include "data/classes.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/error.h"
#include "base/resources.h"
#include "base/unicode.h"
#include "text/clean.h"

namespace diptych {
namespace {

int64_t number_of(const std::string& name) { return parse_int(name).value_or(-1); }

bool are_numbers(const Strings& names) { return labels_by_number(names, INT64_MAX).has_value(); }

}  // namespace

std::string Classes::title(int64_t label) const {
  if (names.empty()) return std::to_string(label);
  const auto id = std::ranges::find(imagenet().ids, names[label]);
  return id == imagenet().ids.end() ? names[label] : imagenet().names[id - imagenet().ids.begin()];
}

std::string Classes::in_words(int64_t label) const { return replace_all(title(label), "_", " "); }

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

Strings sorted_classes(Strings names) {
  std::ranges::sort(names);
  if (are_numbers(names)) std::ranges::stable_sort(names, {}, number_of);
  return names;
}

// pandas writes class 3 as 3.0 once its column has a gap.
std::string as_class_name(std::string_view label) {
  label = trim(label);
  const size_t point = label.find('.');
  const bool is_whole = point != std::string_view::npos && parse_int(label.substr(0, point)) &&
                        label.find_first_not_of('0', point + 1) == std::string_view::npos;
  return std::string(is_whole ? label.substr(0, point) : label);
}

// macOS stores accents apart from their letters.
std::string loosely(const std::string& name) {
  const std::string spaced = replace_all(name, "_", " ");
  return is_utf8(spaced) ? encode_utf8(clean_caption(spaced)) : ascii_lower(spaced);
}

Labels labels_in_order(const Strings& names) {
  Labels labels(names.size());
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

std::optional<Labels> labels_by_name(const Strings& names, const Strings& known) {
  std::unordered_map<std::string, int64_t> exact;
  std::unordered_map<std::string, int64_t> loose;
  for (int64_t i = 0; i < std::ssize(known); ++i) {
    exact.emplace(known[i], i);
    loose.emplace(loosely(known[i]), i);
  }
  Labels labels;
  for (const std::string& name : names) {
    if (!loose.contains(loosely(name))) return std::nullopt;
    labels.push_back(exact.contains(name) ? exact[name] : loose[loosely(name)]);
  }
  return labels;
}

std::optional<Labels> labels_by_wordnet_id(const Strings& names) { return labels_by_name(names, imagenet().ids); }

std::optional<Labels> labels_by_number(const Strings& names, int64_t classes) {
  Labels labels(names.size());
  std::ranges::transform(names, labels.begin(), number_of);
  if (std::ranges::any_of(labels, [&](int64_t label) { return label < 0 || label >= classes; })) return std::nullopt;
  return labels;
}

std::optional<Labels> labels_among(const Classes& classes, const Strings& names) {
  if (auto labels = labels_by_name(names, classes.names)) return labels;
  // Hugging Face's ImageNet models have words of their own for its classes.
  const bool may_be_imagenet = classes.count == std::ssize(imagenet().ids) &&
                               (classes.names.empty() || classes.names[0].starts_with(imagenet().names[0]));
  if (auto labels = may_be_imagenet ? labels_by_wordnet_id(names) : std::nullopt) return labels;
  if (classes.names.empty() || !are_numbers(classes.names)) {
    if (auto labels = labels_by_number(names, classes.count)) return labels;
  }
  if (classes.names.empty() && std::ssize(names) == classes.count) return labels_in_order(names);
  return std::nullopt;
}

Classes classes_for(const Strings& names, int64_t count) {
  if (count < std::ssize(names)) fail_usage("the data has ", names.size(), " classes, and --num-classes is ", count);
  if (labels_by_number(names, count)) return {.count = count};
  if (count == std::ssize(imagenet().ids) && labels_by_wordnet_id(names)) return {count, imagenet().ids};
  Classes classes{count, names};
  while (std::ssize(classes.names) < count) classes.names.push_back(concat("unused ", classes.names.size()));
  return classes;
}

}  // namespace diptych
