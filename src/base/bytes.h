#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

// Reading and writing binary records. Bytes are held in std::string and viewed through std::string_view.
namespace diptych {

static_assert(std::endian::native == std::endian::little, "tensor files are read in place, and are little-endian");

// A cursor that fails instead of reading past the end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { take(offset); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail("the file is truncated or damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  // A little-endian number.
  template <class T>
  T read() {
    std::array<char, sizeof(T)> bytes{};
    take(bytes.size()).copy(bytes.data(), bytes.size());
    return std::bit_cast<T>(bytes);
  }

  template <class T>
  T read_big_endian() {
    const std::string_view bytes = take(sizeof(T));
    return ByteReader(std::string(bytes.rbegin(), bytes.rend())).read<T>();
  }

  std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

// Appends each number in little-endian order, at the width of its type.
template <class... Numbers>
void append_numbers(std::string& out, Numbers... numbers) {
  (out.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
}

}  // namespace diptych
