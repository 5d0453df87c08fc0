#include "data/batch.h"

#include <algorithm>

namespace diptych {

std::vector<uint64_t> Batch::caption_ids() const {
  std::vector<uint64_t> ids(tokens.size());
  for (int64_t i = 0; i < tokens.size(); ++i) ids[i] = hash_of(tokens[i]);
  return ids;
}

Batch Batch::subset(std::span<const int64_t> rows) const {
  const size_t each = pixels.bytes.size() / names.size();
  Batch part{.image_size = image_size, .pixels = PixelBuffer::allocate(each * rows.size())};
  for (const int64_t row : rows) {
    std::ranges::copy(pixels.bytes.subspan(row * each, each), &part.pixels.bytes[part.names.size() * each]);
    if (!own_sizes.empty()) part.own_sizes.push_back(own_sizes[row]);
    part.tokens.push_back(tokens[row]);
    part.names.push_back(names[row]);
  }
  return part;
}

}  // namespace diptych
