#include <array>

#include "base/error.h"
#include "data/labelled.h"
#include "image/encode.h"

namespace diptych {
namespace {

constexpr int kSide = 32;
constexpr size_t kPlane = size_t{kSide} * kSide;
constexpr size_t kRecord = 1 + 3 * kPlane;  // A label; then the red, the green and the blue plane.
constexpr int kTrainingFiles = 5;
constexpr std::array kNames{"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"};

void add_records(const fs::path& file, std::vector<Sample>& samples) {
  const std::string bytes = read_file(file);
  if (bytes.empty() || bytes.size() % kRecord != 0) fail(file.string(), " is truncated, or is not CIFAR-10");
  for (size_t start = 0; start < bytes.size(); start += kRecord) {
    const auto label = static_cast<uint8_t>(bytes[start]);
    const std::string name = concat(file.string(), " record ", start / kRecord);
    if (label >= kNames.size()) fail(name, " has the label ", int{label}, ", and CIFAR-10's end at 9");
    Image image(kSide, kSide, ColorModel::kRgb);
    for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = bytes[start + 1 + i % 3 * kPlane + i / 3];
    samples.push_back({.name = name, .image = encode_bmp(image), .caption = kNames[label]});
  }
}

}  // namespace

bool is_cifar_address(const fs::path& address) {
  std::error_code ignored;
  return address.filename() == kCifarTestFile || fs::exists(address / "data_batch_1.bin", ignored);
}

std::vector<Sample> read_cifar(const fs::path& address) {
  std::vector<Sample> samples;
  if (address.filename() == kCifarTestFile) {
    add_records(address, samples);
  } else {
    for (int i = 1; i <= kTrainingFiles; ++i) add_records(address / concat("data_batch_", i, ".bin"), samples);
  }
  return samples;
}

}  // namespace diptych
