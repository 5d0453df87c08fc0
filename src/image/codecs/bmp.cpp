#include <bit>
#include <cstring>

#include "base/bytes.h"
#include "image/codecs/codecs.h"

namespace diptych {
namespace {

constexpr uint32_t kFileHeaderSize = 14;
constexpr uint32_t kOs2HeaderSize = 12;
constexpr uint32_t kPlain = 0;
constexpr uint32_t kRunLength8 = 1;
constexpr uint32_t kRunLength4 = 2;
constexpr uint32_t kBitFields = 3;

struct Header {
  int64_t width = 0;
  int64_t height = 0;  // Negative when the top row comes first.
  int bits = 0;
  uint32_t compression = kPlain;
  std::array<uint32_t, 4> masks{};  // Red, green, blue, alpha.
  std::vector<Rgba> palette;
  std::string_view data;

  int row(int64_t stored) const { return static_cast<int>(height < 0 ? stored : height - 1 - stored); }
};

void check_encoding(const Header& header) {
  const bool known_bits = header.bits == 24 || (header.bits <= 32 && std::has_single_bit<unsigned>(header.bits));
  const bool known_compression =
      header.compression == kPlain || (header.compression == kRunLength8 && header.bits == 8) ||
      (header.compression == kRunLength4 && header.bits == 4) || (header.compression == kBitFields && header.bits > 8);
  if (!known_bits || !known_compression) {
    fail("cannot decode a BMP with ", header.bits, " bits a pixel and compression ", header.compression);
  }
}

Header read_header(std::string_view bytes) {
  ByteReader reader(bytes, 10);
  Header header;
  header.data = ByteReader(bytes, reader.read<uint32_t>()).rest();
  const auto size = reader.read<uint32_t>();
  const bool os2 = size == kOs2HeaderSize;
  header.width = os2 ? reader.read<uint16_t>() : reader.read<int32_t>();
  header.height = os2 ? reader.read<uint16_t>() : reader.read<int32_t>();
  reader.take(2);  // Planes.
  header.bits = reader.read<uint16_t>();
  uint32_t colors = 0;
  if (!os2) {
    header.compression = reader.read<uint32_t>();
    reader.take(12);  // Data size and resolution.
    colors = reader.read<uint32_t>();
    reader.take(4);  // Important colours.
  }
  check_encoding(header);

  if (header.compression == kBitFields) {
    for (size_t i = 0; i < (size >= 56 ? 4 : 3); ++i) header.masks[i] = reader.read<uint32_t>();
  } else if (header.bits == 16) {
    header.masks = {0x7C00, 0x03E0, 0x001F, 0};
  } else {
    header.masks = {0xFF0000, 0xFF00, 0xFF, 0};
  }
  if (header.bits <= 8) {
    ByteReader table(bytes, uint64_t{kFileHeaderSize} + size);
    header.palette.resize(colors == 0 || colors > 256 ? 1U << header.bits : colors);
    for (Rgba& color : header.palette) {
      const std::string_view bgr = table.take(os2 ? 3 : 4);
      color = {static_cast<uint8_t>(bgr[2]), static_cast<uint8_t>(bgr[1]), static_cast<uint8_t>(bgr[0]), 255};
    }
  }
  return header;
}

// Value `index` of a row whose values take `bits` bits each.
uint32_t value_at(std::string_view row, int64_t index, int bits) {
  if (bits < 8)
    return static_cast<uint8_t>(row[index * bits / 8]) >> (8 - bits - index * bits % 8) & ((1U << bits) - 1);
  uint32_t value = 0;
  std::memcpy(&value, &row[index * bits / 8], bits / 8);
  return value;
}

void read_rows(const Header& header, Image& image) {
  ByteReader reader(header.data);
  const int64_t used = (header.width * header.bits + 7) / 8;
  for (int y = 0; y < image.height; ++y) {
    if (y > 0) reader.take((4 - used % 4) % 4);
    const std::string_view row = reader.take(used);
    for (int x = 0; x < image.width; ++x) {
      const uint32_t value = value_at(row, x, header.bits);
      uint8_t* pixel = image.at(x, header.row(y));
      for (int c = 0; c < image.channels(); ++c) {
        const uint32_t mask = header.bits <= 8 ? 0xFF : header.masks[c];
        pixel[c] = mask == 0 ? 0 : static_cast<uint8_t>(uint64_t{value & mask} * 255 / mask);
      }
    }
  }
}

void read_runs(const Header& header, Image& indices) {
  ByteReader reader(header.data);
  int64_t x = 0;
  int64_t y = 0;
  const auto put = [&](uint32_t index) {
    if (x < indices.width) *indices.at(static_cast<int>(x), header.row(y)) = static_cast<uint8_t>(index);
    ++x;
  };
  while (y < indices.height) {
    const int count = reader.read<uint8_t>();
    const std::string_view operand = reader.take(1);
    const int code = static_cast<uint8_t>(operand[0]);
    if (count > 0) {
      for (int i = 0; i < count; ++i) put(value_at(operand, i % (8 / header.bits), header.bits));
    } else if (code == 0) {  // End of row.
      x = 0;
      ++y;
    } else if (code == 1) {  // End of picture.
      return;
    } else if (code == 2) {  // Jump.
      x += reader.read<uint8_t>();
      y += reader.read<uint8_t>();
    } else {  // Literal values, padded to 16 bits.
      const std::string_view values = reader.take((int64_t{code} * header.bits + 15) / 16 * 2);
      for (int i = 0; i < code; ++i) put(value_at(values, i, header.bits));
    }
  }
}

}  // namespace

Decoded decode_bmp(std::string_view bytes) {
  const Header header = read_header(bytes);
  const ColorModel color = header.masks[3] != 0 ? ColorModel::kRgba : ColorModel::kRgb;
  Image image(header.width, std::abs(header.height), header.bits <= 8 ? ColorModel::kGray : color);
  if (header.compression == kRunLength8 || header.compression == kRunLength4) {
    read_runs(header, image);
  } else {
    read_rows(header, image);
  }
  if (header.bits <= 8) image = apply_palette(std::move(image), header.palette);
  return {.image = std::move(image), .exif = {}};
}

}  // namespace diptych
