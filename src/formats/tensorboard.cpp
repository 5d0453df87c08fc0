#include "formats/tensorboard.h"

#include <unistd.h>

#include <chrono>

#include "base/protobuf.h"

// An event file is a sequence of checksummed records, each a protocol buffer:
//   Event { double wall_time = 1; int64 step = 2; string file_version = 3; Summary summary = 5; }
//   Summary { repeated Value value = 1; }   Value { string tag = 1; float simple_value = 2; }
namespace diptych {
namespace {

using namespace protobuf;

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
  write_event(0, bytes_field(3, "brain.Event:2"));
}

void TensorBoardWriter::add_scalar(std::string_view tag, double value, int64_t step) {
  const std::string scalar = bytes_field(1, tag) + real_field(2, static_cast<float>(value));
  write_event(step, bytes_field(5, bytes_field(1, scalar)));
}

void TensorBoardWriter::write_event(int64_t step, const std::string& content) {
  const std::string event = real_field(1, seconds_since_1970()) + integer_field(2, step) + content;

  std::string record;
  append_numbers(record, uint64_t{event.size()});
  append_numbers(record, masked_crc(record));
  record += event;
  append_numbers(record, masked_crc(event));
  file_.write(record);
}

}  // namespace diptych
