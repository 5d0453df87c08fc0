#include "data/fingerprint.h"

#include <algorithm>

#include "base/error.h"
#include "base/secrets.h"
#include "io/digest.h"
#include "io/stream.h"

namespace diptych {
namespace {

// Checkpoints store fingerprints, so these numbers are part of their format.
constexpr int64_t kProbes = 16;
constexpr int64_t kCaptionsCompared = 1 << 16;
constexpr int64_t kShardSizesCompared = 1 << 12;
constexpr uint64_t kImageBytesCompared = 4096;

// Up to `most` of the numbers below `size`, evenly apart.
std::vector<int64_t> spaced(int64_t size, int64_t most) {
  std::vector<int64_t> places(std::min(size, most));
  for (int64_t i = 0; i < std::ssize(places); ++i) places[i] = i * size / std::ssize(places);
  return places;
}

// The first ones stay where they are when the data grows.
std::vector<int64_t> places_to_probe(int64_t size) {
  std::vector<int64_t> places = spaced(std::min(size, kProbes), kProbes);
  if (size > kProbes) std::ranges::copy(spaced(size, kProbes), std::back_inserter(places));
  return places;
}

// Its size and its first bytes.
int64_t digest_of_image(const EncodedImage& image) {
  if (const auto* bytes = std::get_if<std::string>(&image))
    return digest_of({std::to_string(bytes->size()), std::string_view(*bytes).substr(0, kImageBytesCompared)});
  const auto& [path, offset, given_size] = std::get<FileRange>(image);
  const MappedFile file = map_file(path);
  const std::string_view bytes =
      file.bytes.substr(std::min(offset, file.bytes.size()), given_size.value_or(UINT64_MAX));
  return digest_of({std::to_string(bytes.size()), bytes.substr(0, kImageBytesCompared)});
}

// One probe outlives a new caption, and the other a resized image. What cannot be read is the loader's to report.
void probe(const std::function<std::optional<Sample>()>& read, Fingerprint& fingerprint) try {
  const std::optional<Sample> sample = read();
  if (!sample) return;
  if (!sample->caption.empty())
    fingerprint.probes.push_back(digest_of({fs::path(sample->name).filename().string(), sample->caption}));
  fingerprint.probes.push_back(digest_of_image(sample->image));
} catch (const Error&) {
  return;
}

}  // namespace

Fingerprint fingerprint_of_samples(int64_t size, const std::function<Sample(int64_t)>& sample_at) {
  Fingerprint fingerprint;
  for (const int64_t i : places_to_probe(size)) probe([&] { return sample_at(i); }, fingerprint);
  Sha256 annotations;
  for (const int64_t i : spaced(size, kCaptionsCompared)) {
    const Sample sample = sample_at(i);
    annotations.add(fs::path(sample.name).filename().string()).add(sample.caption).add(std::to_string(sample.label));
  }
  fingerprint.digest = digest_of({std::to_string(size), join(fingerprint.probes), annotations.finish()});
  return fingerprint;
}

Fingerprint fingerprint_of_shards(const std::vector<std::string>& addresses, const ReadOptions& options) {
  Fingerprint fingerprint;
  const auto is_regular = [&](int64_t i) { return is_file(local_path(addresses[i]).value_or(fs::path())); };
  const std::vector<int64_t> probed = places_to_probe(std::ssize(addresses));
  if (std::ranges::all_of(probed, is_regular)) {
    for (const int64_t i : probed) probe([&] { return open_parser(addresses[i], options)->next(); }, fingerprint);
  }
  std::string shards;
  for (const int64_t i : spaced(std::ssize(addresses), kShardSizesCompared)) {
    const std::optional<fs::path> path = local_path(addresses[i]);
    std::error_code ignored;
    shards += (path ? std::to_string(fs::file_size(*path, ignored)) : shown_address(addresses[i])) + '\n';
  }
  fingerprint.digest = digest_of({std::to_string(addresses.size()), join(fingerprint.probes), shards});
  return fingerprint;
}

bool have_nothing_in_common(const Fingerprint& a, const Fingerprint& b) {
  return !a.probes.empty() && !b.probes.empty() && std::ranges::find_first_of(a.probes, b.probes) == a.probes.end();
}

}  // namespace diptych
