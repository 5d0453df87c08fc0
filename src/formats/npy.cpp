#include "formats/npy.h"

#include "base/bytes.h"

namespace diptych {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

std::string_view take_npy_header(ByteReader& reader) {
  if (reader.take(kMagic.size()) != kMagic || reader.read<uint16_t>() != 1) fail("not a NumPy file of version 1");
  return reader.take(reader.read<uint16_t>());
}

}  // namespace

std::string npy_header(int64_t rows, int64_t columns, std::string_view type) {
  std::string header(kMagic);
  append_numbers(header, uint8_t{1}, uint8_t{0}, uint16_t{kNpyHeaderBytes - 10});
  header += concat("{'descr': '", type, "', 'fortran_order': False, 'shape': (", rows, ", ", columns, "), }");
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
  const std::string_view header = take_npy_header(reader);
  if (header.find(concat("(", count, ",)")) == std::string_view::npos || header.find("|O") != std::string_view::npos)
    fail("it does not hold ", count, " numbers, one for each class");
  std::vector<bool> flags(count);
  const size_t width = reader.rest().size() / count;
  for (size_t i = 0; i < count; ++i) flags[i] = reader.take(width).find_first_not_of('\0') != std::string_view::npos;
  return flags;
}

std::vector<std::array<uint64_t, 2>> read_npy_pairs(std::string_view file) {
  ByteReader reader(file);
  const std::string_view header = take_npy_header(reader);
  std::vector<std::array<uint64_t, 2>> pairs(reader.rest().size() / (2 * sizeof(uint64_t)));
  if (split(header, "'<u8')").size() != 3) fail("its type is not u8,u8");
  if (header.find(concat("(", pairs.size(), ",)")) == std::string_view::npos) fail("the file is truncated or damaged");
  for (auto& pair : pairs) pair = {reader.read<uint64_t>(), reader.read<uint64_t>()};
  return pairs;
}

}  // namespace diptych
