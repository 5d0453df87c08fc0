#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>

namespace diptych {

// Part of a file, or all of it if `size` is empty.
struct FileRange {
  std::string path;
  uint64_t offset = 0;
  std::optional<uint64_t> size;
};

// An image file that has not been decoded: its bytes, or where to read them when its turn comes.
using EncodedImage = std::variant<std::string, FileRange>;

struct Sample {
  std::string name;    // The image's path, or its shard and member.
  std::string origin;  // The table and line that list it, if any.
  EncodedImage image;
  std::string caption;
  int64_t label = -1;
};

// A place in an epoch's order. That order is a sequence of windows, each a function of (seed, epoch, window), so a
// position is all that a checkpoint needs, and going back to it reads one window at most.
struct Position {
  int64_t window = 0;
  int64_t offset = 0;  // The samples that the window has given.
  bool operator==(const Position&) const = default;
};

struct Shuffle {
  int64_t seed = 0;
  int64_t epoch = 0;
  Position start;
};

// Samples one after another. Used by one thread at a time.
class SampleStream {
 public:
  virtual ~SampleStream() = default;
  virtual std::optional<Sample> next() = 0;

  // Where a shuffled stream would have to start in order to go on from here.
  virtual Position position() const { return {}; }
};

// A data set. It must outlive its streams, whose waits end with an error once `stop` is set.
class Source {
 public:
  virtual ~Source() = default;

  // The number of samples, if that is known without reading them.
  virtual std::optional<int64_t> size() const = 0;

  // Every sample once, as stored.
  virtual std::unique_ptr<SampleStream> in_order(const std::stop_token& stop) const = 0;

  // Every sample once in a random order, then again in another, without end.
  virtual std::unique_ptr<SampleStream> shuffled(const Shuffle& shuffle, const std::stop_token& stop) const = 0;

  // open_clip converts images from shards to RGB before it resizes them, and all others after.
  virtual bool converts_before_resize() const { return false; }
};

}  // namespace diptych
