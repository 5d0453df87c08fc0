#include "data/shards/parser.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/secrets.h"
#include "data/folders.h"

namespace diptych {
namespace {

// Lower is preferred, in open_clip's order, when a sample has several images.
ptrdiff_t image_rank(std::string_view field) {
  constexpr std::array<std::string_view, 4> kPreferred{"jpg", "png", "jpeg", "webp"};
  return std::ranges::find(kPreferred, field) - kPreferred.begin();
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

}  // namespace

ShardParser::ShardParser(const std::string& address, std::unique_ptr<ByteStream> stream, Annotation annotation)
    : ShardParser(address, open_tar(address, std::move(stream)), annotation) {}

ShardParser::ShardParser(const std::string& address, std::unique_ptr<TarReader> tar, Annotation annotation)
    : address_(shown_address(address)), annotation_(annotation), tar_(std::move(tar)) {
  member_ = in_context("shard " + address_, [&] { return next_member(); });
  if (!member_) fail("shard ", address_, " has no samples");
}

std::optional<Sample> ShardParser::next() {
  while (member_) {
    const uint64_t start = tar_->position();
    std::optional<Sample> sample = in_context("shard " + address_, [&] { return read_sample(); });
    extent_ = {.offset = start, .size = tar_->position() - start};
    ++(sample ? complete_ : incomplete_);
    if (sample) return sample;
  }
  if (complete_ == 0) fail("no sample in shard ", address_, " has ", needs());
  return std::nullopt;
}

std::optional<ShardParser::Member> ShardParser::next_member() {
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

std::optional<Sample> ShardParser::read_sample() {
  const std::string key = member_ ? member_->key : "";
  Sample sample{.name = address_ + "/" + key};
  std::vector<std::string> fields;
  std::string image_field;
  // A repeated field starts a new sample, as in open_clip.
  for (; member_ && member_->key == key && std::ranges::count(fields, member_->field) == 0; member_ = next_member()) {
    const std::string& field = fields.emplace_back(member_->field);
    if (is_image_ending(field) && (image_field.empty() || image_rank(field) < image_rank(image_field))) {
      image_field = field;
      sample.image = tar_->locate_or_read();
    } else if (field == "txt" && annotation_ == Annotation::kCaption) {
      sample.caption = tar_->read();
    } else if (field == "cls" && annotation_ == Annotation::kLabel) {
      sample.label = parse_int(trim(tar_->read())).value_or(-1);
      if (sample.label < 0) fail(key, ".cls does not hold a class number");
    }
  }
  const bool annotated = annotation_ == Annotation::kNone || sample.label >= 0 || !trim(sample.caption).empty();
  if (annotated && !image_field.empty()) {
    sample.name += "." + image_field;
    return sample;
  }
  if (first_incomplete_.empty()) first_incomplete_ = concat(key, ", which has: ", join(fields));
  return std::nullopt;
}

std::string ShardParser::left_out() const {
  if (incomplete_ == 0) return {};
  return concat("left out ", incomplete_, " of ", complete_ + incomplete_, " samples that do not have ", needs());
}

std::string ShardParser::needs() const {
  const char* needed = annotation_ == Annotation::kCaption ? "an image and a caption (.txt)"
                       : annotation_ == Annotation::kLabel ? "an image and a label (.cls)"
                                                           : "an image";
  return concat(needed, "; the first is ", first_incomplete_);
}

}  // namespace diptych
