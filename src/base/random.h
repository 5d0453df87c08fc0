#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace diptych {

// What a stream of random numbers is for. Streams for different purposes are unrelated. The values decide the data
// order that checkpoints resume, so they never change.
enum class Draw : uint8_t {
  kRowOrder = 1,
  kShardOrder = 2,
  kShardChoice = 3,
  kWindowOrder = 4,
  kAugmentation = 5,
  kRotation = 6,
  kSpares = 7,
  kReplacement = 8,
  kGenerated = 9,
  kMixup = 10,
  kDropout = 11,
  kPatchDropout = 12,
  kPrompt = 13,
  kCaptionChoice = 14,
  kRowGroupOrder = 15
};

// Counter-based random numbers (SplitMix64). A stream is a function of its key, such as (seed, epoch, position), and
// so is the same on every thread, rank and standard library.
class Random {
 public:
  Random(Draw purpose, std::initializer_list<int64_t> key) : counter_(static_cast<uint64_t>(purpose)) {
    for (const int64_t part : key) counter_ = bits() ^ static_cast<uint64_t>(part);
    counter_ = bits();
  }

  uint64_t bits() {
    uint64_t z = counter_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  // In [0, bound). The bias is below bound / 2^64.
  uint64_t below(uint64_t bound) { return bits() % bound; }

  // In [low, high).
  double uniform(double low = 0, double high = 1) {
    return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }

  std::vector<size_t> permutation(size_t size) {
    std::vector<size_t> order(size);
    for (size_t i = 0; i < size; ++i) {
      order[i] = i;
      std::swap(order[i], order[below(i + 1)]);
    }
    return order;
  }

 private:
  uint64_t counter_;
};

}  // namespace diptych
