#include "data/indexed_source.h"

#include "base/random.h"
#include "base/strings.h"
#include "data/fingerprint.h"
#include "image/encode.h"

namespace diptych {
namespace {

using SampleAt = std::function<Sample(int64_t)>;

class OrderedStream : public SampleStream {
 public:
  OrderedStream(int64_t size, const SampleAt& sample_at) : size_(size), sample_at_(sample_at) {}

  std::optional<Sample> next() override {
    if (next_ == size_) return std::nullopt;
    return sample_at_(next_++);
  }

  void skip(int64_t count) override { next_ = std::min(size_, next_ + count); }

 private:
  int64_t size_;
  const SampleAt& sample_at_;
  int64_t next_ = 0;
};

class PermutedStream : public SampleStream {
 public:
  PermutedStream(int64_t size, const SampleAt& sample_at, const Shuffle& shuffle)
      : size_(size), sample_at_(sample_at), shuffle_(shuffle), position_(shuffle.start) {}

  std::optional<Sample> next() override {
    skip(1);
    if (order_window_ != position_.window) {
      order_window_ = position_.window;
      order_ = Random(Draw::kRowOrder, {shuffle_.seed, shuffle_.epoch, position_.window}).permutation(size_);
    }
    return sample_at_(static_cast<int64_t>(order_.at(position_.offset - 1)));
  }

  void skip(int64_t count) override {
    if (count == 0) return;
    const int64_t last = std::min(position_.offset, size_) + count - 1;
    position_ = {.window = position_.window + last / size_, .offset = last % size_ + 1};
  }

  Position position() const override { return position_; }

  Spares spares() const override {
    return [this](Random& random) { return sample_at_(static_cast<int64_t>(random.below(size_))); };
  }

 private:
  int64_t size_;
  const SampleAt& sample_at_;
  Shuffle shuffle_;
  Position position_;
  std::vector<size_t> order_;
  int64_t order_window_ = -1;
};

class IndexedSource : public Source {
 public:
  IndexedSource(int64_t size, SampleAt sample_at, bool converts = false)
      : size_(size), sample_at_(std::move(sample_at)), converts_(converts) {}

  std::optional<int64_t> size() const override { return size_; }
  bool converts_before_resize() const override { return converts_; }
  Fingerprint fingerprint() const override { return fingerprint_of_samples(size_, sample_at_); }

  std::unique_ptr<SampleStream> in_order(const std::stop_token& /*stop*/) const override {
    return std::make_unique<OrderedStream>(size_, sample_at_);
  }

  std::unique_ptr<SampleStream> shuffled(const Shuffle& shuffle, const std::stop_token& /*stop*/) const override {
    return std::make_unique<PermutedStream>(size_, sample_at_, shuffle);
  }

 private:
  int64_t size_;
  SampleAt sample_at_;
  bool converts_;
};

std::string random_bmp(Size size, int64_t key) {
  Image image(size.width, size.height, ColorModel::kRgb);
  Random random(Draw::kGenerated, {key});
  for (uint8_t& value : image.pixels) value = static_cast<uint8_t>(random.bits());
  return encode_bmp(image);
}

}  // namespace

std::unique_ptr<Source> indexed_source(int64_t size, std::function<Sample(int64_t)> sample_at) {
  return std::make_unique<IndexedSource>(size, std::move(sample_at));
}

std::unique_ptr<Source> indexed_source(std::vector<Sample> samples, bool converts_before_resize) {
  const int64_t size = std::ssize(samples);
  return std::make_unique<IndexedSource>(
      size, [samples = std::move(samples)](int64_t i) { return samples[i]; }, converts_before_resize);
}

std::unique_ptr<Source> synthetic_source(int64_t size) {
  // One black pixel, which any resize turns into a black image.
  return indexed_source(size, [black = encode_bmp(Image(1, 1, ColorModel::kRgb))](int64_t i) {
    return Sample{.name = concat("synthetic sample ", i), .image = black, .caption = "Dummy caption"};
  });
}

std::unique_ptr<Source> generated_source(int64_t size, Size image_size, int64_t classes) {
  constexpr int64_t kDistinct = 1024;
  std::vector<std::string> images(std::min(size, kDistinct));
  for (int64_t i = 0; i < std::ssize(images); ++i) images[i] = random_bmp(image_size, i);
  return indexed_source(size, [images = std::move(images), classes](int64_t i) {
    return Sample{
        .name = concat("generated sample ", i), .image = images[i % kDistinct], .label = i % kDistinct % classes};
  });
}

}  // namespace diptych
