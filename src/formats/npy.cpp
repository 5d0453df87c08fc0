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

std::optional<std::array<int64_t, 2>> npy_matrix_shape(std::string_view file) {
  const std::string_view header = file.substr(0, kNpyHeaderBytes);
  const size_t open = header.find('(') + 1;
  const std::vector<std::string_view> sizes = split(header.substr(open, header.find(')') - open), ", ");
  const int64_t rows = parse_int(sizes.front()).value_or(0), columns = parse_int(sizes.back()).value_or(0);
  if (rows < 1 || columns < 1 || header != npy_header(rows, columns)) return std::nullopt;
  if ((file.size() - header.size()) / sizeof(float) / columns != static_cast<size_t>(rows)) return std::nullopt;
  return std::array{rows, columns};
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
