#include "formats/tensorboard.h"

#include <unistd.h>

#include <chrono>

#include "base/bytes.h"

// An event file is a sequence of checksummed records, each a protocol buffer:
//   Event { double wall_time = 1; int64 step = 2; string file_version = 3; Summary summary = 5; }
//   Summary { repeated Value value = 1; }   Value { string tag = 1; float simple_value = 2; }
namespace diptych {
namespace {

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

uint8_t field_key(int number, WireType type) { return static_cast<uint8_t>(number << 3 | static_cast<int>(type)); }

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

std::string delimited_field(int number, std::string_view content) {
  std::string out;
  append_numbers(out, field_key(number, WireType::kDelimited));
  append_varint(out, content.size());
  return out += content;
}

// CRC-32C, rotated and offset as TFRecord asks.
uint32_t masked_crc(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82F63B78 : 0);
  }
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

TensorBoardWriter::TensorBoardWriter(const fs::path& folder)
    : file_(folder / string_printf("events.out.tfevents.%.6f.diptych.%d", seconds_since_1970(), getpid()),
            File::Mode::kAppend) {
  write_event(0, delimited_field(3, "brain.Event:2"));
}

void TensorBoardWriter::add_scalar(std::string_view tag, double value, int64_t step) {
  std::string scalar = delimited_field(1, tag);
  append_numbers(scalar, field_key(2, WireType::kFixed32), static_cast<float>(value));
  write_event(step, delimited_field(5, delimited_field(1, scalar)));
}

void TensorBoardWriter::write_event(int64_t step, const std::string& content) {
  std::string event;
  append_numbers(event, field_key(1, WireType::kFixed64), seconds_since_1970(), field_key(2, WireType::kVarint));
  append_varint(event, step);
  event += content;

  std::string record;
  append_numbers(record, uint64_t{event.size()});
  append_numbers(record, masked_crc(record));
  record += event;
  append_numbers(record, masked_crc(event));
  file_.write(record);
}

}  // namespace diptych
