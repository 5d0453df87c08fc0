#include "data/shards/tar_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/secrets.h"
#include "data/folders.h"

namespace diptych {
namespace {

constexpr uint64_t kMostBytesWaiting = uint64_t{1} << 30;
constexpr size_t kUnwanted = SIZE_MAX;

size_t rank_among(const Strings& keys, const std::string& field) {
  const auto found = std::ranges::find(keys, field);
  return found == keys.end() ? kUnwanted : found - keys.begin();
}

// Lower is preferred, in open_clip's order, when a sample has several images.
size_t image_rank(const MemberKeys& keys, const std::string& field) {
  static const Strings preferred{"jpg", "png", "jpeg", "webp"};
  if (!keys.images.empty()) return rank_among(keys.images, field);
  return is_image_ending(field) ? std::min(rank_among(preferred, field), preferred.size()) : kUnwanted;
}

// Folders such as `__meta__/` hold no samples.
bool is_metadata(std::string_view name) {
  const std::string_view top = name.substr(0, name.find('/'));
  if (top.starts_with("__") && top.ends_with("__")) return true;
  return top != name && std::ranges::any_of(split(name, "/"), is_system_folder);
}

std::unique_ptr<TarReader> open_tar(const std::string& address, std::unique_ptr<ByteStream> stream) {
  return in_context("shard " + shown_address(address),
                    [&] { return std::make_unique<TarReader>(std::move(stream), local_path(address)); });
}

std::string members_needed(const ReadOptions& options) {
  const MemberKeys& keys = options.parts.members;
  std::string image = keys.images.empty() ? "an image" : concat("an image (.", join(keys.images, " or ."), ")");
  if (options.annotation == Annotation::kNone) return image;
  if (options.annotation == Annotation::kLabel) return image + " and a label (.cls)";
  return concat(image, " and a caption (",
                keys.json_texts.empty() ? "." + join(keys.texts, " or .") : join(keys.json_texts, " or ") + " in .json",
                ")");
}

// Those that are not blank, of a string or a list.
Strings captions_in(const Json& value) {
  Strings captions;
  for (const Json& item : value.is_object() ? Json() : value) {
    if (item.is_string() && !trim(item.get_ref<const std::string&>()).empty())
      captions.emplace_back(trim(item.get_ref<const std::string&>()));
  }
  return captions;
}

size_t bytes_in_memory(const EncodedImage& image) {
  const auto* bytes = std::get_if<std::string>(&image);
  return bytes != nullptr ? bytes->size() : 0;
}

}  // namespace

void TarParser::Parts::add(Parts later) {
  fields.insert(fields.end(), later.fields.begin(), later.fields.end());
  if (image_field.empty()) std::tie(image_field, image) = std::pair(later.image_field, std::move(later.image));
  if (trim(caption).empty()) std::tie(caption, captions) = std::pair(later.caption, later.captions);
  if (json.empty()) json = later.json;
  if (label < 0) label = later.label;
}

TarParser::TarParser(const std::string& address, std::unique_ptr<ByteStream> stream, const ReadOptions& options)
    : TarParser(address, open_tar(address, std::move(stream)), options) {}

TarParser::TarParser(const std::string& address, std::unique_ptr<TarReader> tar, const ReadOptions& options)
    : ShardParser(address, members_needed(options)),
      options_(options),
      is_local_(local_path(address)),
      tar_(std::move(tar)) {
  member_ = in_context("shard " + this->address(), [&] { return next_member(); });
  if (!member_) finish();
}

std::optional<Sample> TarParser::next() {
  while (member_) {
    const uint64_t start = tar_->position();
    std::optional<Parts> parts = in_context("shard " + address(), [&] { return completed_by(read_run()); });
    extent_ = {.offset = start, .size = tar_->position() - start};
    if (parts) return sample_from(std::move(*parts));
  }
  end_waiting();
  if (last_.empty()) {
    const bool may_be_in_json =
        has_json_ && options_.annotation == Annotation::kCaption && options_.parts.members.json_texts.empty();
    return finish(may_be_in_json ? ". If the captions are in the .json, give --json-text-key." : "");
  }
  Parts parts = std::move(last_.front());
  last_.pop_front();
  return sample_from(std::move(parts));
}

std::optional<TarParser::Member> TarParser::next_member() {
  while (const std::optional<std::string> name = tar_->next()) {
    const size_t base = name->rfind('/') + 1;
    const size_t dot = name->find('.', base);
    // A name that starts with a dot is hidden, like the `._*` files that macOS adds.
    if (dot == std::string::npos || dot == base || is_metadata(*name)) continue;
    return Member{.key = name->substr(0, dot),
                  .field = ascii_lower(name->substr(dot + 1)) + (tar_->is_link() ? " (a link)" : "")};
  }
  return std::nullopt;
}

TarParser::Parts TarParser::read_run() {
  const MemberKeys& keys = options_.parts.members;
  const bool wants_caption = options_.annotation == Annotation::kCaption || options_.keeps_everything;
  const bool wants_label = options_.annotation == Annotation::kLabel;
  Parts parts{.key = member_ ? member_->key : "", .number = runs_++};
  size_t best_image = kUnwanted, best_text = kUnwanted;
  // A repeated field starts a new sample, as in open_clip.
  for (; member_ && member_->key == parts.key && std::ranges::count(parts.fields, member_->field) == 0;
       member_ = next_member()) {
    const std::string& field = parts.fields.emplace_back(member_->field);
    has_json_ |= field == "json";
    if (const size_t rank = image_rank(keys, field); rank < best_image) {
      best_image = rank;
      parts.image_field = field;
      parts.image = tar_->locate_or_read();
    } else if (wants_caption && keys.json_texts.empty() && rank_among(keys.texts, field) < best_text) {
      best_text = rank_among(keys.texts, field);
      parts.caption = tar_->read();
    } else if (field == "json" && (options_.keeps_everything || (wants_caption && !keys.json_texts.empty()))) {
      read_json(parts);
    } else if (field == "cls" && (wants_label || options_.keeps_everything)) {
      parts.label = parse_int(trim(tar_->read())).value_or(-1);
      if (parts.label < 0 && wants_label) fail(parts.key, ".cls does not hold a class number");
    }
  }
  return parts;
}

// As in open_clip, JSON that cannot be read has no caption, and a key with no weight stands in for those with one.
void TarParser::read_json(Parts& parts) {
  const MemberKeys& keys = options_.parts.members;
  std::string text = tar_->read();
  Json object;
  try {
    if (!keys.json_texts.empty()) object = parse_json(text);
  } catch (const Error&) {
    parts.fields.back() += " (not valid)";
  }
  if (options_.keeps_everything) parts.json = std::move(text);
  Strings first;
  for (size_t i = 0; i < keys.json_texts.size() && object.is_object(); ++i) {
    const Strings captions = captions_in(object.value(keys.json_texts[i], Json()));
    if (first.empty()) first = captions;
    if (i >= keys.json_weights.size() || keys.json_weights[i] == 0) continue;
    for (const std::string& caption : captions)
      parts.captions.emplace_back(caption, keys.json_weights[i] / static_cast<double>(captions.size()));
  }
  if (parts.captions.empty()) {
    for (const std::string& caption : first) parts.captions.emplace_back(caption, 1);
  }
  if (!first.empty()) parts.caption = first[0];
  if (parts.captions.size() == 1 && parts.captions[0].first == parts.caption) parts.captions.clear();
}

bool TarParser::is_annotated(const Parts& parts) const {
  if (options_.annotation == Annotation::kNone) return true;
  return options_.annotation == Annotation::kLabel ? parts.label >= 0 : !trim(parts.caption).empty();
}

std::optional<TarParser::Parts> TarParser::completed_by(Parts run) {
  const auto is_whole = [&](const Parts& parts) {
    return is_complete(parts) && !(has_json_apart_ && parts.json.empty());
  };
  if (is_whole(run)) return run;
  if (!options_.pairs_members) {
    note_incomplete(concat(run.key, ", which has: ", join(run.fields)));
    return std::nullopt;
  }
  if (!is_local_) run.image = {};
  has_json_apart_ |= is_local_ && !run.json.empty() && !is_complete(run);
  bytes_waiting_ += bytes_in_memory(run.image);
  if (bytes_waiting_ > kMostBytesWaiting)
    fail(
        "over 1 GiB of its images have no caption or label beside them. If its members are not sorted, decompress it.");
  const auto [place, is_new] = waiting_.try_emplace(run.key, Parts{.key = run.key, .number = run.number});
  place->second.add(std::move(run));
  if (!is_whole(place->second)) return std::nullopt;
  if (!is_local_) {
    fail("the members of ", place->first, " are not next to each other, and a stream cannot be searched for them. ",
         "Download the shard and give it to `diptych data pack`, or write it with `tar --sort=name`.");
  }
  is_unsorted_ = true;
  bytes_waiting_ -= bytes_in_memory(place->second.image);
  return std::move(waiting_.extract(place).mapped());
}

// Members that nobody asked for may lie apart from a sample that is complete, and are no sample of their own.
void TarParser::end_waiting() {
  std::vector<Parts> rest;
  for (auto& [key, parts] : std::exchange(waiting_, {})) rest.push_back(std::move(parts));
  std::ranges::sort(rest, {}, &Parts::number);
  for (Parts& parts : rest) {
    const bool has_wanted_part =
        !parts.image_field.empty() || (options_.annotation != Annotation::kNone && is_annotated(parts));
    if (is_complete(parts)) {
      last_.push_back(std::move(parts));
    } else if (has_wanted_part || !given_keys_.contains(std::hash<std::string>()(parts.key))) {
      note_incomplete(concat(parts.key, ", which has: ", join(parts.fields)));
    }
  }
}

Sample TarParser::sample_from(Parts parts) {
  note_complete();
  given_keys_.insert(std::hash<std::string>()(parts.key));
  Sample sample{.name = concat(address(), "/", parts.key, ".", parts.image_field),
                .image = std::move(parts.image),
                .caption = std::move(parts.caption),
                .label = parts.label,
                .key_start = static_cast<uint32_t>(address().size() + 1),
                .key_size = static_cast<uint32_t>(parts.key.size())};
  if (!parts.json.empty() || !parts.captions.empty())
    sample.extras = std::make_shared<SampleExtras>(SampleExtras{std::move(parts.json), std::move(parts.captions)});
  return sample;
}

}  // namespace diptych
