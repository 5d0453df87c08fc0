#include "data/shards/parquet_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "data/classes.h"
#include "data/tables/json_records.h"
#include "data/tables/parquet_records.h"
#include "image/formats.h"

namespace diptych {
namespace {

std::unique_ptr<ParquetReader> open_parquet(const std::string& file) {
  return ParquetReader::open(local_path(file).value_or(file));
}

// Empty for images that have no captions, where none are needed.
const std::string& annotation_column(const ReadOptions& options) {
  return options.annotation == Annotation::kLabel ? options.parts.label_column : options.parts.caption_column;
}

void read_annotations(const std::string& file, const ReadOptions& options,
                      const std::function<void(std::string)>& take) {
  const Column column{annotation_column(options), "",
                      options.annotation == Annotation::kLabel ? Column::Holds::kLabels : Column::Holds::kCaptions};
  read_table({.columns = {column}, .table = file}, "",
             [&](Place /*place*/, Strings fields) { take(std::move(fields[0])); });
}

class ParquetParser : public ShardParser {
 public:
  ParquetParser(const std::string& file, const ReadOptions& options)
      : ShardParser(file, options.annotation == Annotation::kNone
                              ? "an image"
                              : concat("an image and '", annotation_column(options), "'")),
        options_(options),
        folder_(local_path(file).value_or(file).parent_path()),
        file_(open_parquet(file)),
        image_(find_parquet_column(*file_, options.parts.image_column)),
        annotation_(find_parquet_column(*file_, annotation_column(options))),
        key_(find_parquet_column(*file_, "key")) {
    if (image_ == nullptr || (annotation_ == nullptr && !annotation_column(options).empty()))
      fail("it lacks the column '", image_ == nullptr ? options.parts.image_column : annotation_column(options),
           "' of the first file");
    for (const ParquetColumn& column : file_->columns()) {
      if (&column == image_ || &column == annotation_ || &column == key_ ||
          (options.keeps_everything && !column.holds_bytes))
        columns_.push_back(column.name);
    }
    first_rows_ = file_->rows_in_groups();
    std::exclusive_scan(first_rows_.begin(), first_rows_.end(), first_rows_.begin(), int64_t{0});
    groups_.resize(first_rows_.size());
    std::iota(groups_.rbegin(), groups_.rend(), 0);
    // Published files are often sorted by class, and a shuffle buffer holds only a part of one.
    if (options.group_order) groups_ = Random(Draw::kRowGroupOrder, {*options.group_order}).permutation(groups_.size());
  }

  std::optional<Sample> next() override {
    while (annotations_.empty()) {
      if (!in_context("shard " + address(), [&] { return read_row(); })) return finish();
    }
    note_complete();
    Sample sample = annotations_.size() == 1 ? std::move(row_sample_) : row_sample_;
    if (options_.annotation != Annotation::kLabel) {
      sample.caption = std::move(annotations_.back());
    } else if (options_.labels) {
      sample.label = options_.labels->at(annotations_.back());
    }
    annotations_.pop_back();
    return sample;
  }

 private:
  bool read_row() {
    std::optional<Json> row = rows_ ? rows_() : std::nullopt;
    for (++row_; !row; row = rows_()) {
      if (groups_.empty()) return false;
      row_ = first_rows_[groups_.back()];
      rows_ = file_->read(static_cast<int64_t>(groups_.back()), columns_);
      groups_.pop_back();
    }
    in_context(concat("row ", row_), [&] { take_row(*row); });
    return true;
  }

  void take_row(Json& row) {
    annotations_ = annotations_in(row);
    if (!take_image(row)) annotations_.clear();
    if (annotations_.empty()) note_incomplete(concat("row ", row_));
    if (!options_.keeps_everything) return;
    row.erase(image_->name);
    row_sample_.extras = std::make_shared<SampleExtras>(SampleExtras{as_line(row)});
  }

  // The last first.
  Strings annotations_in(Json& row) const {
    if (annotation_ == nullptr) return {""};
    name_class(row[annotation_->name], *annotation_);
    Strings fields = fields_in(row[annotation_->name], annotation_->name);
    if (options_.annotation != Annotation::kNone)
      std::erase_if(fields, [](const std::string& field) { return trim(field).empty(); });
    if (options_.annotation == Annotation::kLabel && !fields.empty()) {
      if (fields.size() > 1) fail("'", annotation_->name, "' is a list, which only captions may be");
      fields[0] = as_class_name(fields[0]);
      if (options_.labels && !options_.labels->contains(fields[0]))
        fail("the first file does not have the class '", fields[0], "'");
    }
    std::ranges::reverse(fields);
    return fields;
  }

  // Its name is FILE/KEY.jpg if there are keys, FILE/ROW/PATH if there are paths, and else FILE/ROW.jpg.
  bool take_image(Json& row) {
    Json& cell = row[image_->name];
    const Json& bytes = cell.is_object() ? cell["bytes"] : cell;
    const std::string path = cell.is_object() ? fields_in(cell.value("path", Json()), "path")[0] : "";
    std::string ending;
    row_sample_ = {.name = address() + "/"};
    if (bytes.is_binary()) {
      const std::string& image = row_sample_.image.emplace<std::string>(
          reinterpret_cast<const char*>(bytes.get_binary().data()), bytes.get_binary().size());
      ending = to_name(kImageEndings, format_of(image).value_or(ImageFormat::kJpeg));
    } else if (path.empty()) {
      return false;
    } else {
      row_sample_.image = FileRange{.path = is_file(folder_ / path) ? (folder_ / path).string() : path};
    }
    std::string key = key_ != nullptr ? fields_in(row[key_->name], key_->name)[0] : "";
    const bool is_known_by_path = key.empty() && !path.empty();
    if (is_known_by_path) row_sample_.name += concat(row_, "/");
    if (key.empty()) key = is_known_by_path ? path : std::to_string(row_);
    row_sample_.key_start = static_cast<uint32_t>(row_sample_.name.size());
    row_sample_.key_size = static_cast<uint32_t>(key.size());
    row_sample_.name += is_known_by_path || ending.empty() ? key : concat(key, ".", ending);
    return true;
  }

  ReadOptions options_;
  fs::path folder_;
  std::unique_ptr<ParquetReader> file_;
  const ParquetColumn *image_, *annotation_, *key_;
  Strings columns_;
  std::vector<int64_t> first_rows_;
  std::vector<size_t> groups_;  // Still to be read, the last first.
  ParquetReader::Rows rows_;
  int64_t row_ = 0;  // From 0, as `datasets` and pandas count.
  Sample row_sample_;
  Strings annotations_;  // Each gives a sample of that image.
};

}  // namespace

void settle_columns(const std::string& file, ReadOptions& options) {
  const Strings titles = in_table(file, [&] {
    return choose_parquet_columns(*open_parquet(file), columns_for(options.parts, options.annotation), file);
  });
  options.parts.image_column = titles[0];
  (options.annotation == Annotation::kLabel ? options.parts.label_column : options.parts.caption_column) = titles[1];
}

std::unique_ptr<ShardParser> open_parquet_parser(const std::string& file, const ReadOptions& options) {
  return in_context("shard " + file, [&] { return std::make_unique<ParquetParser>(file, options); });
}

std::optional<int64_t> count_parquet_samples(const std::string& file, const ReadOptions& options) try {
  const std::unique_ptr<ParquetReader> reader = open_parquet(file);
  const ParquetColumn* images = find_parquet_column(*reader, options.parts.image_column);
  if (options.annotation == Annotation::kNone || images == nullptr || images->may_lack_bytes) return std::nullopt;
  int64_t count = 0;
  read_annotations(file, options, [&](const std::string& field) { count += trim(field).empty() ? 0 : 1; });
  return count;
} catch (const std::exception&) {
  return std::nullopt;  // Reading through it will say why.
}

Strings parquet_class_names(std::span<const std::string> files, const ReadOptions& options) {
  if (Strings names = classes_of_column(*open_parquet(files[0]), options.parts.label_column); !names.empty())
    return names;
  std::set<std::string> distinct;
  for (const std::string& file : files)
    read_annotations(file, options, [&](const std::string& label) { distinct.insert(as_class_name(label)); });
  distinct.erase("");
  return sorted_classes({distinct.begin(), distinct.end()});
}

}  // namespace diptych
