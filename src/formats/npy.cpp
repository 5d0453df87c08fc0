#include "formats/npy.h"

#include <unistd.h>

#include "base/bytes.h"

namespace diptych {

NpyWriter::NpyWriter(fs::path path, int64_t columns) : output_(std::move(path)), columns_(columns) { write_header(); }

void NpyWriter::append(std::span<const float> rows) {
  output_.file().write({reinterpret_cast<const char*>(rows.data()), rows.size_bytes()});
  rows_ += std::ssize(rows) / columns_;
}

void NpyWriter::commit() {
  if (lseek(output_.file().descriptor(), 0, SEEK_SET) != 0)
    fail_system("cannot write ", output_.file().path().string());
  write_header();
  output_.commit();
}

// The header has a fixed size, so that the number of rows can be filled in last.
void NpyWriter::write_header() {
  constexpr uint16_t kHeaderSize = 128;
  std::string header = "\x93NUMPY";
  append_numbers(header, uint8_t{1}, uint8_t{0}, uint16_t{kHeaderSize - 10});
  header += concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows_, ", ", columns_, "), }");
  header.resize(kHeaderSize - 1, ' ');
  output_.file().write(header + '\n');
}

}  // namespace diptych
