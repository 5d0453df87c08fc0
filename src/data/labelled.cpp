#include "data/labelled.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/unicode.h"
#include "data/folders.h"
#include "data/indexed_source.h"
#include "data/tables/parquet_records.h"

namespace diptych {
namespace {

std::vector<Sample> list_class_images(const fs::path& root) {
  const Strings folders = list_class_folders(root);
  std::vector<Sample> samples;
  for (const std::string& folder : folders) {
    if (!is_utf8(folder)) fail("the name of the class folder ", (root / folder).string(), " is not UTF-8. Rename it.");
    std::vector<Sample> found = list_images(root / folder);
    // Leaving it out would shift the numbers of the classes after it.
    if (found.empty()) fail("the class folder ", (root / folder).string(), " holds no images");
    for (Sample& sample : found) {
      sample.key_start -= folder.size() + 1;
      samples.emplace_back(std::move(sample)).caption = folder;
    }
  }
  return samples;
}

// Empty for a folder whose metadata has no labels.
std::vector<Sample> read_labelled_rows(const Layout& layout, const TableOptions& options) try {
  const std::unique_ptr<Source> table = open_tables(layout.tables, options, Annotation::kLabel);
  std::vector<Sample> samples;
  for (const auto rows = table->in_order({}); std::optional<Sample> row = rows->next();) {
    row->caption = as_class_name(row->caption);
    samples.push_back(std::move(*row));
  }
  return samples;
} catch (const MissingColumn&) {
  if (layout.folder.empty() || options.label_column != TableOptions().label_column) throw;
  return {};
}

Strings classes_in_metadata(const std::string& table, const TableOptions& options) {
  if (!has_parquet_ending(table)) return {};
  const log::Quiet quiet;
  const std::unique_ptr<ParquetReader> file = ParquetReader::open(table);
  return classes_of_column(*file, choose_parquet_columns(*file, columns_for(options, Annotation::kLabel), table)[1]);
}

// Such as "n/a" in a column of numbers.
void warn_of_strays(const std::string& address, Strings names) {
  const size_t numbers = std::erase_if(names, [](const std::string& name) { return parse_int(name).has_value(); });
  if (names.empty() || numbers <= names.size()) return;
  log::warning("The classes of ", address,
               " are numbers, except for these, which count as classes too: ", join_some(names, 5));
}

void warn_of_twins(const std::string& address, const Strings& names) {
  std::map<std::string, std::string_view> seen;
  Strings twins;
  for (const std::string& name : names) {
    const auto [first, is_new] = seen.emplace(loosely(name.substr(0, name.find_last_not_of(".,;") + 1)), name);
    if (!is_new) twins.push_back(concat("'", first->second, "' and '", name, "'"));
  }
  if (!twins.empty()) log::warning(address, " may write one class in two ways: ", join_some(twins, 5));
}

}  // namespace

LabelledData::LabelledData(PairsSpec spec) : spec_(std::move(spec)) {
  if (spec_.type != DatasetType::kSynthetic) read(is_cifar_address(spec_.address) ? Layout() : layout_of(spec_));
}

LabelledData::LabelledData(PairsSpec spec, const Layout& layout) : spec_(std::move(spec)) { read(layout); }

void LabelledData::read(const Layout& layout) {
  if (layout.has_shards()) {
    shards_ = open_shards(layout, spec_, Annotation::kLabel);
    names_ = shards_->class_names();
    return;
  }
  refuse_shard_options(spec_);
  if (layout.has_tables()) samples_ = read_labelled_rows(layout, spec_.table);
  if (!samples_.empty()) {
    number_captions(classes_in_metadata(layout.tables.files[0], spec_.table));
    return;
  }
  samples_ = layout.folder.empty() ? read_cifar(spec_.address)
                                   : list_class_images(class_folders_of_split(layout.folder, spec_.purpose));
  number_captions();
}

// Until now a sample's caption has held the name of its class. Those that are `listed` come first.
void LabelledData::number_captions(Strings listed) {
  std::set<std::string> distinct;
  for (const Sample& sample : samples_) distinct.insert(sample.caption);
  distinct.erase("");
  for (const std::string& name : listed) distinct.erase(name);
  names_ = std::move(listed);
  std::ranges::move(sorted_classes({distinct.begin(), distinct.end()}), std::back_inserter(names_));
  warn_of_strays(spec_.address, names_);
  warn_of_twins(spec_.address, names_);
  std::map<std::string_view, int64_t> places;
  for (int64_t i = 0; i < std::ssize(names_); ++i) places.emplace(names_[i], i);
  for (Sample& sample : samples_) {
    sample.label = sample.caption.empty() ? -1 : places.at(sample.caption);
    sample.caption.clear();
  }
}

std::unique_ptr<Source> LabelledData::open(const Classes& classes, Size size) {
  if (spec_.type == DatasetType::kSynthetic) return generated_source(synthetic_size(spec_), size, classes.count);
  if (shards_ && !shards_->is_parquet()) {
    const std::optional<Labels> numbers = labels_by_number(classes.names, INT64_MAX);
    const bool is_misnumbered =
        names_.empty() ? numbers && *numbers != labels_in_order(classes.names)
                       : names_ != classes.names && labels_among(classes, names_) != labels_in_order(names_);
    if (is_misnumbered) {
      fail("the model's classes are named ", join_some(classes.names, 3), ", and shards count classes from 0",
           names_.empty() ? "" : ": " + join_some(names_, 3), ". Give ", spec_.address,
           " as class folders or a table.");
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
  if (shards_) {
    LabelNumbers numbers;
    for (size_t i = 0; i < names_.size(); ++i) numbers.emplace(names_[i], (*labels)[i]);
    shards_->set_labels(std::move(numbers));
    return std::move(shards_);
  }
  for (Sample& sample : samples_) sample.label = sample.label < 0 ? -1 : (*labels)[sample.label];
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
