#include "data/pack/parts.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/log.h"
#include "base/multiples.h"
#include "data/samples.h"
#include "image/decode.h"
#include "image/encode.h"
#include "image/formats.h"
#include "image/resize.h"
#include "io/digest.h"

namespace diptych {
namespace {

constexpr int64_t kPartsVersion = 1;
constexpr int64_t kRowsInPart = 1000, kFaultsListed = 20;

// A sample's members. An image that stays as it is in a local file is not copied yet.
struct Members {
  std::string ending, image, label, caption, json, path, offset, size;

  std::array<std::string*, 8> fields() { return {&ending, &image, &label, &caption, &json, &path, &offset, &size}; }
};

std::string serialised(Members members) {
  std::string bytes;
  for (const std::string* field : members.fields()) {
    append_numbers(bytes, uint64_t{field->size()});
    bytes += *field;
  }
  return bytes;
}

Members members_in(std::string_view bytes) {
  Members members;
  ByteReader reader(bytes);
  for (std::string* field : members.fields()) *field = reader.take(reader.read<uint64_t>());
  return members;
}

// Metadata that is no JSON object stays as it is.
std::string json_member_of(const Sample& sample) {
  std::string metadata = sample.extras && !sample.extras->metadata.empty() ? sample.extras->metadata : "{}";
  try {
    Json object = parse_json(metadata);
    if (!object.is_object() || object.contains("name")) return metadata;
    object["name"] = sample.name;
    return as_line(object);
  } catch (const Error&) {
    return metadata;
  }
}

Image with_shorter_side(Image image, int64_t side) {
  const double scale = static_cast<double>(side) / std::min(image.width, image.height);
  if (scale >= 1) return image;
  const Size size{static_cast<int>(std::lround(image.width * scale)),
                  static_cast<int>(std::lround(image.height * scale))};
  return resize(image, image.bounds(), size, {0, 0, size.width, size.height}, Filter::kBicubic);
}

// open_clip looks only for JPEG, PNG and WebP members. Returns whether the image had to be written anew.
bool convert(Image image, ImageFormat format, std::optional<int64_t> shorter_side, Members& members) {
  const bool shrinks = shorter_side && std::min(image.width, image.height) > *shorter_side;
  members.ending = to_name(kImageEndings, format);
  if (!shrinks && (format == ImageFormat::kJpeg || format == ImageFormat::kPng || format == ImageFormat::kWebp))
    return false;
  const Image rgb = with_shorter_side(to_rgb(std::move(image)), shorter_side.value_or(INT_MAX));
  const bool is_photo = format == ImageFormat::kJpeg || format == ImageFormat::kHeic ||
                        (shrinks && (format == ImageFormat::kWebp || format == ImageFormat::kAvif));
  members.ending = is_photo ? "jpg" : "png";
  members.image = is_photo ? encode_jpeg(rgb) : encode_png(rgb);
  return true;
}

}  // namespace

struct PackParts::Prepared {
  PackEntry entry;
  std::string members, fault;
};

PackParts::PackParts(const Collection& collection, const Filters& filters, const PackOptions& options, fs::path scratch)
    : collection_(collection), filters_(filters), options_(options), scratch_(std::move(scratch)) {
  settings_ = concat(kPartsVersion, " ", options.shorter_side.value_or(0), " ", static_cast<int>(collection.annotation),
                     "\n", filters.settings(), "\n", join(collection.class_names, "\n"));
  if (const auto* shards = dynamic_cast<const ShardSource*>(collection.samples.get()))
    settings_ += shards->reading().key_for(shards->shards()[0]);
}

int64_t PackParts::count() const {
  const Source& source = *collection_.samples;
  return source.shards().empty() ? ceil_div(source.size().value_or(0), kRowsInPart) : std::ssize(source.shards());
}

std::function<std::optional<Sample>()> PackParts::samples_in(int64_t part) const {
  const Source& source = *collection_.samples;
  const bool has_rows = source.shards().empty();
  const std::shared_ptr<SampleStream> stream = has_rows ? source.in_order({}) : source.shard_in_order(part);
  if (has_rows) stream->skip(part * kRowsInPart);
  return [stream, left = has_rows ? kRowsInPart : INT64_MAX]() mutable {
    return left-- > 0 ? stream->next() : std::nullopt;
  };
}

int64_t PackParts::key_of(int64_t part) const {
  if (const std::span<const std::string> shards = collection_.samples->shards(); !shards.empty())
    return digest_of(
        {settings_, std::to_string(part), shards[part], stamp_of(local_path(shards[part]).value_or(fs::path()))});
  Sha256 rows;
  for (const auto next = samples_in(part); const std::optional<Sample> sample = next();)
    rows.add(
        concat(sample->name, "\n", sample->caption, "\n", sample->label, " ", digest_of_stamp(sample->image), "\n"));
  return digest_of({settings_, std::to_string(part), rows.finish()});
}

fs::path PackParts::file_of(int64_t key, const char* ending) const {
  return scratch_ / string_printf("v%ld-%016lx.%s", kPartsVersion, key, ending);
}

void PackParts::examine(Sample sample, Prepared& result) const {
  PackEntry& entry = result.entry;
  Members members;
  if (const auto* file = std::get_if<FileRange>(&sample.image))
    members = {.path = fs::absolute(file->path),
               .offset = std::to_string(file->offset),
               .size = file->size ? std::to_string(*file->size) : ""};
  std::string bytes = read_bytes(std::move(sample.image));
  const std::string sha256 = Sha256().add(bytes).finish();
  entry.verdict = filters_.by_content(sample, sha256, collection_.annotation_of(sample));
  if (entry.verdict != Verdict::kKept) return;
  Image image = decode_image(bytes, PixelMode::kAsSeen);
  const Size size = image.size_in_file();
  entry = {.digest = digest_of({bytes}),
           .name = digest_of({sample.name}),
           .pixels = int64_t{size.width} * size.height,
           .group = filters_.group_of(sha256),
           .verdict = filters_.by_size(size)};
  if (entry.verdict != Verdict::kKept) return;

  if (convert(std::move(image), require_format(bytes), options_.shorter_side, members)) {
    members.path.clear();
  } else if (members.path.empty()) {
    members.image = std::move(bytes);
  }
  const Strings& names = collection_.class_names;
  if (sample.label >= 0) members.label = std::to_string(sample.label);
  if (!names.empty() && sample.label >= std::ssize(names))
    fail("its class is ", sample.label, ", and ", names.size(), " are named");
  members.caption = sample.caption.empty() ? replace_all(classes_.title(sample.label), "_", " ") : sample.caption;
  members.json = json_member_of(sample);
  result.members = serialised(std::move(members));
}

PackParts::Prepared PackParts::prepared(Sample sample) const {
  Prepared result{.fault = collection_.fault_of(sample)};
  if (!result.fault.empty()) return result;
  result.entry.verdict = filters_.by_name(sample);
  const std::string place = place_of(sample);
  try {
    if (result.entry.verdict == Verdict::kKept) examine(std::move(sample), result);
  } catch (const Error& error) {
    return {.fault = concat(place, ": ", error.what())};
  }
  return result;
}

int64_t PackParts::prepare(int64_t part, const std::function<void(int64_t)>& on_progress) {
  const int64_t key = key_of(part);
  if (is_file(file_of(key, "index"))) {
    if (!std::exchange(has_resumed_, true)) log::info("Going on from the work of an earlier attempt");
    on_progress(std::ssize(entries_of(key)));
    return key;
  }
  AtomicFile samples(file_of(key, "samples"));
  std::string index;
  map_samples(
      samples_in(part), options_.input.workers, [&](Sample sample) { return prepared(std::move(sample)); },
      [&](const Prepared& result) {
        if (!result.fault.empty() && faults_++ < kFaultsListed) log::own_warning("Left out: ", result.fault);
        const PackEntry& entry = result.entry;
        append_numbers(index, uint64_t{result.members.size()}, entry.digest, entry.name, entry.pixels, entry.group,
                       entry.verdict);
        samples.file().write(result.members);
        on_progress(1);
      });
  samples.commit();
  write_file_atomically(file_of(key, "index"), index);
  return key;
}

std::vector<PackEntry> PackParts::entries_of(int64_t key) const {
  const std::string index = read_file(file_of(key, "index"));
  std::vector<PackEntry> entries;
  uint64_t offset = 0;
  for (ByteReader reader(index); !reader.rest().empty(); offset += entries.back().size) {
    entries.push_back({key, offset, reader.read<uint64_t>(), reader.read<int64_t>(), reader.read<int64_t>(),
                       reader.read<int64_t>(), reader.read<int64_t>(), reader.read<Verdict>()});
  }
  return entries;
}

void PackParts::copy(const PackEntry& entry, const std::string& key_in_shard, TarWriter& shard) const {
  Members members = members_in(read_file_range(file_of(entry.part, "samples"), entry.offset, entry.size));
  if (!members.path.empty()) {
    members.image = read_bytes(
        FileRange{members.path, static_cast<uint64_t>(parse_int(members.offset).value_or(0)), parse_int(members.size)});
    if (digest_of({members.image}) != entry.digest) fail(members.path, " changed while it was being packed");
  }
  shard.add(concat(key_in_shard, ".", members.ending), members.image);
  if (!members.label.empty()) shard.add(key_in_shard + ".cls", members.label);
  shard.add(key_in_shard + ".txt", members.caption);
  shard.add(key_in_shard + ".json", members.json);
}

}  // namespace diptych
