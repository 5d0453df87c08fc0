#include "formats/zip.h"

#include <zlib.h>

#include <array>

#include "base/bytes.h"

namespace diptych {
namespace {

constexpr uint32_t kLocalHeader = 0x04034b50;
constexpr uint32_t kDirectoryEntry = 0x02014b50;
constexpr uint32_t kEnd = 0x06054b50;
constexpr uint32_t kEnd64 = 0x06064b50;
constexpr uint32_t kEnd64Locator = 0x07064b50;
constexpr uint16_t kZip64Field = 0x0001;
constexpr uint16_t kPaddingField = 0x4246;  // PyTorch's.
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint16_t kVersion = 45;
constexpr uint16_t kEarliestDate = 0x21;  // 1980-01-01: equal checkpoints are equal files.
constexpr size_t kAlignment = 64;

ByteReader record_at(std::string_view archive, uint64_t offset, uint32_t signature) {
  ByteReader reader(archive, offset);
  if (reader.read<uint32_t>() != signature) fail("the file is truncated or damaged");
  return reader;
}

// The number of members and the offset of their list.
std::pair<uint64_t, uint64_t> find_directory(std::string_view archive) {
  const size_t tail = archive.size() - std::min<size_t>(archive.size(), 22 + 0xFFFF);
  const size_t found = archive.substr(tail).rfind("PK\x05\x06");
  if (found == std::string_view::npos) fail("the file is truncated: its zip directory is missing");
  const size_t end = tail + found;
  if (end >= 20 && ByteReader(archive, end - 20).read<uint32_t>() == kEnd64Locator) {
    ByteReader record = record_at(archive, ByteReader(archive, end - 12).read<uint64_t>(), kEnd64);
    record.take(28);
    const auto count = record.read<uint64_t>();
    record.take(8);
    return {count, record.read<uint64_t>()};
  }
  return {ByteReader(archive, end + 10).read<uint16_t>(), ByteReader(archive, end + 16).read<uint32_t>()};
}

ByteReader zip64_field(ByteReader fields) {
  while (fields.rest().size() >= 4) {
    const auto id = fields.read<uint16_t>();
    const std::string_view content = fields.take(fields.read<uint16_t>());
    if (id == kZip64Field) return ByteReader(content);
  }
  return ByteReader({});
}

}  // namespace

uint32_t crc_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

ZipReader::ZipReader(std::string_view archive) : archive_(archive) {
  const auto [count, offset] = find_directory(archive);
  std::string_view rest = ByteReader(archive, offset).rest();
  for (uint64_t i = 0; i < count; ++i) {
    ByteReader entry = record_at(rest, 0, kDirectoryEntry);
    entry.take(6);  // Versions and flags.
    const bool compressed = entry.read<uint16_t>() != 0;
    entry.take(4);  // Time.
    const auto crc = entry.read<uint32_t>();
    uint64_t stored_size = entry.read<uint32_t>();
    uint64_t size = entry.read<uint32_t>();
    const auto [name_size, fields_size, comment_size] = entry.read<std::array<uint16_t, 3>>();
    entry.take(8);  // Disk and attributes.
    uint64_t header_offset = entry.read<uint32_t>();
    const std::string name(entry.take(name_size));
    ByteReader wide = zip64_field(ByteReader(entry.take(fields_size)));
    for (uint64_t* number : {&size, &stored_size, &header_offset}) {
      if (*number == kSeeZip64) *number = wide.read<uint64_t>();
    }
    entry.take(comment_size);
    rest = entry.rest();
    if (i == 0) first_name_ = name;
    members_[name] = {.header_offset = header_offset, .size = size, .crc = crc, .compressed = compressed};
  }
}

const ZipReader::Member& ZipReader::member(const std::string& name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) fail("the archive has no member ", name);
  return found->second;
}

std::string_view ZipReader::view(const std::string& name) const {
  const Member& wanted = member(name);
  if (wanted.compressed) fail(name, " is compressed, which torch.save does not do. Load and save the file again.");
  ByteReader header = record_at(archive_, wanted.header_offset, kLocalHeader);
  header.take(22);
  const auto [name_size, fields_size] = header.read<std::array<uint16_t, 2>>();
  header.take(name_size + fields_size);
  return header.take(wanted.size);
}

void ZipReader::verify(const std::string& name) const {
  const uint32_t expected = member(name).crc;  // 0 when torch.save was told not to compute it.
  if (expected != 0 && crc_of(view(name)) != expected) fail("the file is damaged: wrong checksum for ", name);
}

void ZipReader::verify_all() const {
  for (const auto& [name, member] : members_) {
    if (!member.compressed) verify(name);
  }
}

void ZipWriter::add(const std::string& name, std::string_view bytes) {
  const uint64_t size = bytes.size();
  std::string common;  // Version needed, flags, method, time, date, checksum, both sizes, name length.
  append_numbers(common, kVersion, uint16_t{0}, uint16_t{0}, uint16_t{0}, kEarliestDate, crc_of(bytes), kSeeZip64,
                 kSeeZip64, static_cast<uint16_t>(name.size()));

  append_numbers(directory_, kDirectoryEntry, kVersion);
  directory_ += common;  // Then: fields length, comment length, disk, two kinds of attributes, offset.
  append_numbers(directory_, uint16_t{28}, uint16_t{0}, uint16_t{0}, uint16_t{0}, uint32_t{0}, kSeeZip64);
  directory_ += name;
  append_numbers(directory_, kZip64Field, uint16_t{24}, size, size, offset_);

  const uint64_t unpadded_end = offset_ + 30 + name.size() + 24;
  const auto padding = static_cast<uint16_t>((kAlignment - unpadded_end % kAlignment) % kAlignment);
  std::string header;
  append_numbers(header, kLocalHeader);
  header += common;
  append_numbers(header, static_cast<uint16_t>(24 + padding));
  header += name;
  append_numbers(header, kZip64Field, uint16_t{16}, size, size, kPaddingField, padding);
  header.append(padding, '\0');

  file_.write(header);
  file_.write(bytes);
  offset_ += header.size() + size;
  ++count_;
}

void ZipWriter::finish() {
  const uint64_t size = directory_.size();
  append_numbers(directory_, kEnd64, uint64_t{44}, kVersion, kVersion, uint32_t{0}, uint32_t{0}, count_, count_, size,
                 offset_);
  append_numbers(directory_, kEnd64Locator, uint32_t{0}, offset_ + size, uint32_t{1});
  append_numbers(directory_, kEnd, uint16_t{0}, uint16_t{0}, uint16_t{0xFFFF}, uint16_t{0xFFFF}, kSeeZip64, kSeeZip64,
                 uint16_t{0});
  file_.write(directory_);
}

}  // namespace diptych
