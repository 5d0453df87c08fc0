#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "base/random.h"

namespace diptych {

// Part of a file, or all of it if `size` is empty.
struct FileRange {
  std::string path;
  uint64_t offset = 0;
  std::optional<uint64_t> size;
};

// An image file that has not been decoded: its bytes, or where to read them when its turn comes.
using EncodedImage = std::variant<std::string, FileRange>;

// What a sample needs beside its image.
enum class Annotation : uint8_t { kNone, kCaption, kLabel };

// What only the samples of some shards have.
struct SampleExtras {
  std::string metadata;                                  // Its .json member, or its other columns as such.
  std::vector<std::pair<std::string, double>> captions;  // For training to draw from, with their weights.
};

struct Sample {
  std::string name;    // The image's path, or its shard and member.
  std::string origin;  // The table and line that list it, if any.
  EncodedImage image;
  std::string caption;
  int64_t label = -1;
  std::string read_error;  // If not empty, this only holds the place of a sample that cannot be read.
  // If set, all the rest is still to be read, by `fetched`. Only shuffled streams defer, so that the thread that takes
  // a sample reads it, and nobody reads the samples of other ranks.
  std::function<Sample()> deferred;
  uint32_t key_start = 0, key_size = UINT32_MAX;
  int64_t stamp = 0;  // See `with_stamps`.
  std::shared_ptr<const SampleExtras> extras;

  // The part of its name that does not depend on where the data set lies.
  std::string key() const { return name.substr(key_start, key_size); }
};

// Draws a sample to stand in for a bad one. Any thread may call it.
using Spares = std::function<Sample(Random&)>;

// A place in an epoch's order. That order is a sequence of windows, each a function of (seed, epoch, window), so a
// position is all that a checkpoint needs, and going back to it reads one window at most.
struct Position {
  int64_t window = 0;
  int64_t offset = 0;  // The samples that the window has given.
  bool operator==(const Position&) const = default;
};

// How an epoch's shards are dealt out to lanes: independent streams, each followed by some of the ranks.
struct Deal {
  int64_t lanes = 1;
  int64_t pass = 0;           // Over the data: the one that the windows start with.
  std::vector<int64_t> read;  // The shards that this pass leaves out, since an earlier deal has opened them. Sorted.
};

// Where every lane stands.
struct DataPosition {
  Deal deal;
  std::vector<Position> lanes{{}};
};

struct Shuffle {
  int64_t seed = 0;
  int64_t epoch = 0;
  Position start;
  Deal deal;
  int64_t wanted = 0;  // The samples that will be taken. A stream may read ahead for these, and no further.
};

// Tells data sets apart without reading them whole, wherever they lie.
struct Fingerprint {
  int64_t digest = 0;
  std::vector<int64_t> probes;  // Digests of a few samples, most of which outlive an edit. None if it is not local.
};

// Samples one after another. Used by one thread at a time.
class SampleStream {
 public:
  virtual ~SampleStream() = default;
  virtual std::optional<Sample> next() = 0;

  virtual void skip(int64_t count) {
    while (count > 0 && next()) --count;
  }

  // Where a shuffled stream would have to start in order to go on from here.
  virtual Position position() const { return {}; }

  // Of a shuffled stream, for the sample that it gave last. They are a function of that sample's position.
  virtual Spares spares() const { return nullptr; }
};

// Gives `work(0)` to `work(count - 1)`, wherever it has them worked out.
using Spread = std::function<std::vector<int64_t>(int64_t count, const std::function<int64_t(int64_t)>& work)>;

// A data set. It must outlive its streams, whose waits end with an error once `stop` is set.
class Source {
 public:
  virtual ~Source() = default;

  // The number of samples, if that is known without reading them.
  virtual std::optional<int64_t> size() const = 0;

  // The same, reading them where that is cheap enough.
  virtual std::optional<int64_t> count(const Spread& /*spread*/) { return size(); }

  // Does ahead whatever lets `ranks` ranks follow one order cheaply. All of them call it, or none.
  virtual void share_among(int64_t /*ranks*/, const Spread& /*spread*/) {}

  // For loader version 1, which does not pair the members of an unsorted tar. It comes before any other call.
  virtual void leave_members_apart() {}

  // The addresses of its shards. Empty unless it is made of shards.
  virtual std::span<const std::string> shards() const { return {}; }

  // Every sample once, as stored.
  virtual std::unique_ptr<SampleStream> in_order(const std::stop_token& stop) const = 0;

  // Those of one of its shards.
  virtual std::unique_ptr<SampleStream> shard_in_order(size_t /*shard*/) const { return nullptr; }

  // Every sample once in a random order, then again in another, without end; or one lane's part of that.
  virtual std::unique_ptr<SampleStream> shuffled(const Shuffle& shuffle, const std::stop_token& stop) const = 0;

  // The start of an epoch on `ranks` ranks. With one lane, batches do not depend on the number of ranks.
  virtual DataPosition start(int64_t /*ranks*/) const { return {}; }

  // `position`, or else a new deal of what it has left, if `ranks` ranks need other lanes.
  virtual DataPosition adapt(const DataPosition& position, int64_t /*ranks*/, int64_t /*seed*/,
                             int64_t /*epoch*/) const {
    return {.lanes = {position.lanes.at(0)}};
  }

  // It is stored in checkpoints, so it is the same in every release.
  virtual Fingerprint fingerprint() const { return {}; }

  // Rises while its streams are at work, even if they give nothing yet.
  virtual int64_t activity() const { return 0; }

  // open_clip converts images from shards to RGB before it resizes them, and all others after.
  virtual bool converts_before_resize() const { return false; }
};

}  // namespace diptych
