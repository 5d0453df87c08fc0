#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// The arithmetic of Pillow's ImageEnhance, on runs of bytes.
namespace diptych {

// Moves each of `values` away from its `base`, or towards it for a factor below 1.
void blend(std::span<const uint8_t> base, float factor, uint8_t* values);

// For each RGB byte from `centre` on, its mean over 3 x 3 pixels, in which the middle one counts five times.
void smooth(const uint8_t* centre, size_t row_bytes, std::span<uint8_t> out);

}  // namespace diptych
