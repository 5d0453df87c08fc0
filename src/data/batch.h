#pragma once

#include <any>
#include <span>
#include <vector>

#include "data/source.h"
#include "image/augment.h"
#include "text/tokenizer.h"

namespace diptych {

// Bytes in whatever memory their reader takes them from fastest. Copies share them.
struct PixelBuffer {
  // In ordinary memory, and not cleared.
  static PixelBuffer allocate(size_t size) {
    const std::shared_ptr<uint8_t[]> memory(new uint8_t[size]);
    return {{memory.get(), size}, memory};
  }

  std::span<uint8_t> bytes;
  std::any owner;
};

// Not the same in every program, so it is never stored.
template <class T>
uint64_t hash_of(std::span<T> values) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

// A sample as the loader found it, without its image. A bad one has a `read_error`.
struct SampleNote {
  Sample sample;
  Size size;
  std::string sha256;  // Of the image's bytes.
};

struct Batch {
  int64_t size() const { return std::ssize(names); }

  std::vector<uint64_t> caption_ids() const;  // Equal for equal tokens.

  // The images and the tokens of those rows.
  Batch subset(std::span<const int64_t> rows) const;

  Size image_size;
  PixelBuffer pixels;  // [size, height, width, 3]
  std::vector<Size>
      own_sizes;  // If images keep their shapes, each is that large, at the start of its part of `pixels`.
  std::vector<std::vector<Erasure>> erasures;  // Of each image, still to be applied. May be empty.
  PackedTokens tokens;
  std::vector<int64_t> labels, stamps;
  std::vector<uint64_t> image_ids;  // Equal for equal image files.
  std::vector<uint64_t> pixel_ids;  // Equal for equal pixels, if the loader is asked for them.
  std::vector<std::string> names;
  std::vector<std::string> faults;  // One for each bad sample, which was replaced or left out.
  std::vector<SampleNote> notes;    // If the loader is asked for them. Bad samples have their places here.
  int64_t first_sample = 0;         // In training, its number in the epoch, counted over all ranks.
  Position end;                     // Where the next batch starts.
};

}  // namespace diptych
