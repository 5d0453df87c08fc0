#include "data/hold_out.h"

#include <cmath>
#include <map>
#include <set>

#include "base/log.h"
#include "base/signals.h"
#include "data/indexed_source.h"
#include "data/samples.h"
#include "image/decode.h"
#include "io/digest.h"
#include "io/stream.h"

namespace diptych {
namespace {

constexpr int64_t kFewestHeldOut = 5, kMostHeldOut = 1000;
constexpr int64_t kMostSamplesRead = 100'000;
constexpr uint64_t kMostBytesOfShards = 1 << 30;  // They stay in memory.

bool is_small_and_local(const Source& source) {
  uint64_t bytes = 0;
  for (const std::string& shard : source.shards()) {
    const std::optional<fs::path> path = local_path(shard);
    if (!path || !fs::is_regular_file(*path)) return false;
    bytes += fs::file_size(*path);
  }
  return bytes <= kMostBytesOfShards && source.size().value_or(0) <= kMostSamplesRead;
}

// Empty for a bad sample, which is left to training, where it is counted.
std::optional<int64_t> digest_of_image(const Sample& sample) try {
  return sample.read_error.empty() ? std::optional(digest_of({read_bytes(sample.image)})) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

bool can_be_decoded(const Sample& sample) try {
  decode_image(read_bytes(sample.image), PixelMode::kAsSeen);
  return true;
} catch (const Error&) {
  return false;
}

// `images` gives a sample for each digest. Digests are in an order that is as good as random.
std::set<int64_t> choose_images(const std::map<int64_t, const Sample*>& images, double fraction) {
  std::map<int64_t, std::vector<int64_t>> classes;
  for (const auto& [digest, sample] : images) classes[sample->label].push_back(digest);
  const double share = std::min(fraction, kMostHeldOut / static_cast<double>(images.size()));
  std::set<int64_t> chosen;
  size_t seen = 0;
  for (const auto& [label, digests] : classes) {
    const int64_t wanted = std::lround(share * static_cast<double>(seen += digests.size()));
    for (size_t i = 1; i < digests.size() && std::ssize(chosen) < wanted; ++i) {
      if (can_be_decoded(*images.at(digests[i]))) chosen.insert(digests[i]);
    }
  }
  return chosen;
}

}  // namespace

std::unique_ptr<Source> hold_out(std::unique_ptr<Source>& source, double fraction) {
  if (!is_small_and_local(*source)) {
    log::warning("Nothing is held out: that is for local data of up to ", kMostSamplesRead,
                 " samples, or 1 GiB of shards");
    return nullptr;
  }
  std::vector<Sample> samples;
  std::vector<std::optional<int64_t>> digests;
  try {
    for (const auto stream = source->in_order({}); std::optional<Sample> sample = stream->next();) {
      if (stop_signal() != 0) return nullptr;
      digests.push_back(digest_of_image(samples.emplace_back(std::move(*sample))));
    }
  } catch (const Error& error) {  // Training can do without the rest of a damaged shard.
    log::warning("Nothing is held out: ", error.what());
    return nullptr;
  }
  std::map<int64_t, const Sample*> images;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (const std::optional<int64_t> digest = digests[i]) images.emplace(*digest, &samples[i]);
  }
  const std::set<int64_t> chosen = choose_images(images, fraction);
  if (std::ssize(chosen) < kFewestHeldOut) {
    log::warning("Nothing is held out: --val-fraction ", fraction, " of the data is fewer than ", kFewestHeldOut,
                 " images");
    return nullptr;
  }
  log::info("Holding out ", chosen.size(), " of ", images.size(), " images for validation");
  std::vector<Sample> kept, held;
  for (size_t i = 0; i < samples.size(); ++i)
    (digests[i] && chosen.contains(digests[i].value_or(0)) ? held : kept).push_back(std::move(samples[i]));
  const bool converts = source->converts_before_resize();
  source = indexed_source(std::move(kept), converts);
  return indexed_source(std::move(held), converts);
}

}  // namespace diptych
