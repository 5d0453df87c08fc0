#include "formats/npy.h"

#include "base/bytes.h"

namespace diptych {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

}  // namespace

std::string npy_header(int64_t rows, int64_t columns) {
  std::string header(kMagic);
  append_numbers(header, uint8_t{1}, uint8_t{0}, uint16_t{kNpyHeaderBytes - 10});
  header += concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", columns, "), }");
  header.resize(kNpyHeaderBytes - 1, ' ');
  return header + '\n';
}

std::vector<bool> read_npy_flags(std::string_view file, size_t count) {
  ByteReader reader(file);
  if (reader.take(kMagic.size()) != kMagic || reader.read<uint16_t>() != 1) fail("not a NumPy file of version 1");
  const std::string_view header = reader.take(reader.read<uint16_t>());
  if (header.find(concat("(", count, ",)")) == std::string_view::npos || header.find("|O") != std::string_view::npos)
    fail("it does not hold ", count, " numbers, one for each class");
  std::vector<bool> flags(count);
  const size_t width = reader.rest().size() / count;
  for (size_t i = 0; i < count; ++i) flags[i] = reader.take(width).find_first_not_of('\0') != std::string_view::npos;
  return flags;
}

}  // namespace diptych
