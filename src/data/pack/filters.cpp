#include "data/pack/filters.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/unicode.h"
#include "data/samples.h"
#include "data/tables/lists.h"
#include "data/tables/table.h"
#include "formats/npy.h"
#include "formats/parquet.h"
#include "io/digest.h"
#include "io/text_file.h"

namespace diptych {
namespace {

// Less what writing it to a table and saving that again may change.
std::string squeezed(std::string text) {
  if (!is_ascii(text)) text = replace_all(normalised(text, Accents::kComposed), "\u00A0", "");
  std::erase_if(text, [](unsigned char c) { return c <= ' '; });
  return text.substr(std::min(text.size(), text.find_first_not_of('\'')));
}

size_t hash_of_row(const std::string& image, const std::string& caption = "") {
  return std::hash<std::string>()(squeezed(image) + '\n' + squeezed(caption));
}

Column optional_column(const char* name) { return {.name = name, .is_optional = true}; }

// DataComp's name for a sample. Empty if it has none.
std::string uid_of(const Sample& sample) try {
  return sample.extras && !sample.extras->metadata.empty() ? parse_json(sample.extras->metadata).value("uid", "") : "";
} catch (const std::exception&) {
  return {};
}

std::optional<std::array<uint64_t, 2>> halves_of(const std::string& uid) {
  constexpr size_t kDigits = 16;
  std::array<uint64_t, 2> halves{};
  if (uid.size() != 2 * kDigits || uid.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos)
    return std::nullopt;
  for (size_t i = 0; i < 2; ++i) std::from_chars(&uid[i * kDigits], &uid[(i + 1) * kDigits], halves[i], 16);
  return halves;
}

}  // namespace

Filters::Filters(FilterOptions options, const std::string& encoding) : options_(std::move(options)) {
  if (options_.scores.empty() && (options_.min_score || options_.top_fraction))
    fail_usage("--min-score and --top-fraction need --scores, which `diptych data score` writes");
  if (!options_.scores.empty() && !options_.min_score && !options_.top_fraction)
    fail_usage("--scores needs --min-score or --top-fraction");
  if (!options_.keys.empty()) read_keys(encoding);
  if (!options_.subset.empty()) {
    const MappedFile file = map_file(options_.subset);
    subset_ = in_context(options_.subset, [&] { return read_npy_pairs(file.bytes); });
    std::ranges::sort(subset_);
  }
  if (!options_.scores.empty()) read_scores(encoding);
  if (!options_.duplicates.empty()) read_duplicates(encoding);
}

void Filters::read_keys(const std::string& encoding) {
  const std::string& file = options_.keys;
  const auto has_column = [&](const char* name) {
    if (has_parquet_ending(file))
      return std::ranges::count(in_context(file, [&] { return ParquetReader::open(file); })->columns(), name,
                                &ParquetColumn::name) > 0;
    return is_file(file) && has_columns(map_text_file(file, encoding).bytes, std::nullopt, {{name}});
  };
  constexpr std::array kTitles{"key", "uid", "image"};
  const auto* title = std::ranges::find_if(kTitles, has_column);
  if (title == kTitles.end() && !has_parquet_ending(file)) {
    for (const std::string& key : read_list(file, encoding)) keys_.push_back(hash_of_row(key));
  } else {
    read_table({.columns = {{title == kTitles.end() ? kTitles[0] : *title}}, .table = file}, encoding,
               [&](Place /*place*/, const Strings& fields) {
                 if (!trim(fields[0]).empty()) keys_.push_back(hash_of_row(fields[0]));
               });
  }
  std::ranges::sort(keys_);
}

void Filters::read_scores(const std::string& encoding) {
  std::vector<std::pair<double, size_t>> rows;
  const std::vector<Column> columns{{"score"},
                                    optional_column("caption"),
                                    optional_column("sha256"),
                                    optional_column("key"),
                                    optional_column("uid"),
                                    optional_column("image")};
  read_table({.columns = columns, .table = options_.scores}, encoding, [&](Place place, const Strings& fields) {
    const auto image =
        std::find_if(fields.begin() + 2, fields.end(), [](const std::string& field) { return !trim(field).empty(); });
    if (image == fields.end()) fail(place.text(), " has no sha256, key, uid or image");
    if (trim(fields[0]).empty()) return;
    const double score = parse_double(replace_all(trim(fields[0]), ",", ".")).value_or(NAN);
    if (!std::isfinite(score)) fail(place.text(), ": the score '", fields[0], "' is not a number");
    rows.emplace_back(score, hash_of_row(*image, fields[1]));
  });
  std::ranges::stable_sort(rows, std::greater(), &std::pair<double, size_t>::first);
  const auto most =
      static_cast<size_t>(std::llround(options_.top_fraction.value_or(1) * static_cast<double>(rows.size())));
  for (const auto& [score, row] : rows) {
    const bool passes = passing_.size() < most && score >= options_.min_score.value_or(-INFINITY);
    (passes ? passing_ : failing_).push_back(row);
    if (passes) lowest_passing_ = score;
  }
  if (rows.empty()) fail(options_.scores, " has no scores");
  if (passing_.empty()) fail("no sample of ", options_.scores, " would be kept: its best score is ", rows[0].first);
  std::ranges::sort(passing_);
  std::ranges::sort(failing_);
}

void Filters::read_duplicates(const std::string& encoding) {
  std::unordered_map<std::string, int64_t> numbers;
  read_table({.columns = {{"group"}, {"set"}, {"sha256"}}, .table = options_.duplicates}, encoding,
             [&](Place place, const Strings& fields) {
               if (trim(fields[2]).empty())
                 fail(place.text(),
                      " has no sha256. Give `diptych data duplicates` the images, and not their embeddings.");
               const int64_t group = numbers.emplace(trim(fields[0]), numbers.size()).first->second;
               groups_[hash_of_row(fields[2])] = group;
               if (trim(fields[1]) == "against") shared_groups_.insert(group);
             });
}

Verdict Filters::by_name(const Sample& sample) const {
  if (options_.keys.empty() && options_.subset.empty()) return Verdict::kKept;
  const std::string uid = uid_of(sample);
  const auto is_listed = [&](const std::string& name) { return std::ranges::binary_search(keys_, hash_of_row(name)); };
  if (!options_.keys.empty() && std::ranges::none_of(std::array{sample.key(), sample.name, uid}, is_listed))
    return Verdict::kNotInKeys;
  if (options_.subset.empty()) return Verdict::kKept;
  const auto halves = halves_of(uid.empty() ? sample.key() : uid);
  if (!halves) fail(place_of(sample), " has no uid of 32 hexadecimal digits, by which --subset would know it");
  return std::ranges::binary_search(subset_, *halves) ? Verdict::kKept : Verdict::kNotInSubset;
}

Verdict Filters::by_content(const Sample& sample, const std::string& sha256, const std::string& annotation) const {
  if (options_.scores.empty()) return Verdict::kKept;
  for (const std::string& image : {sha256, sample.key(), uid_of(sample), sample.name}) {
    for (const size_t row : {hash_of_row(image, annotation), hash_of_row(image)}) {
      if (std::ranges::binary_search(passing_, row)) return Verdict::kKept;
      if (std::ranges::binary_search(failing_, row)) return Verdict::kLowScore;
    }
  }
  return Verdict::kUnscored;
}

Verdict Filters::by_size(Size size) const {
  const auto [shorter, longer] = std::minmax(size.width, size.height);
  if (shorter < options_.min_side) return Verdict::kSmall;
  return longer > shorter * options_.max_aspect_ratio.value_or(INFINITY) ? Verdict::kElongated : Verdict::kKept;
}

int64_t Filters::group_of(const std::string& sha256) const {
  const auto found = groups_.find(hash_of_row(sha256));
  return found == groups_.end() ? -1 : found->second;
}

std::string Filters::settings() const {
  std::string text =
      concat(python_repr(options_.min_score.value_or(NAN)), " ", python_repr(options_.top_fraction.value_or(NAN)), " ",
             options_.min_side, " ", python_repr(options_.max_aspect_ratio.value_or(NAN)));
  for (const std::string& file : {options_.keys, options_.subset, options_.scores, options_.duplicates})
    text += concat("\n", file.empty() || is_file(file) ? stamp_of(file) : unique_suffix());
  return text;
}

std::string Filters::reason_for(Verdict verdict) const {
  switch (verdict) {
    case Verdict::kNotInKeys:
      return concat("not among the ", counted(keys_.size(), "key"), " of ", options_.keys);
    case Verdict::kNotInSubset:
      return concat("not among the ", counted(subset_.size(), "uid"), " of ", options_.subset);
    case Verdict::kUnscored:
      return "no score in " + options_.scores;
    case Verdict::kLowScore:
      return concat("a score below ", options_.top_fraction ? lowest_passing_ : options_.min_score.value_or(0));
    case Verdict::kSmall:
      return concat("a side of under ", options_.min_side, " pixels");
    case Verdict::kElongated:
      return concat("an aspect ratio above ", options_.max_aspect_ratio.value_or(0));
    case Verdict::kInOtherSet:
      return "a duplicate in the other set";
    case Verdict::kDuplicate:
      return "a duplicate that is kept";
    default:
      return "cannot be used";
  }
}

}  // namespace diptych
