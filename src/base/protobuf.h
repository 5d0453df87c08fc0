#pragma once

#include "base/bytes.h"

// Writes protocol buffers. A message is its fields, end to end.
namespace diptych::protobuf {

inline std::string varint(uint64_t value) {
  std::string out;
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  return out += static_cast<char>(value);
}

// For a whole number, a truth value or an enumeration.
inline std::string integer_field(uint64_t number, uint64_t value) { return varint(number << 3) + varint(value); }

// For a string, bytes or a message.
inline std::string bytes_field(uint64_t number, std::string_view content) {
  return (varint(number << 3 | 2) + varint(content.size())).append(content);
}

template <std::floating_point T>
std::string real_field(uint64_t number, T value) {
  std::string out = varint(number << 3 | (sizeof(T) == 8 ? 1 : 5));
  append_numbers(out, value);
  return out;
}

}  // namespace diptych::protobuf
