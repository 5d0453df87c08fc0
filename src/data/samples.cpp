#include "data/samples.h"

#include <atomic>

#include "base/error.h"
#include "io/digest.h"
#include "io/file.h"

namespace diptych {
namespace {

class StampedSource : public Source {
 public:
  StampedSource(const Source& inner, std::function<bool(const Sample&)> keeps)
      : inner_(inner), keeps_(std::move(keeps)) {}

  std::optional<int64_t> size() const override { return keeps_ ? std::nullopt : inner_.size(); }
  int64_t activity() const override { return inner_.activity() + passed_over_; }
  bool converts_before_resize() const override { return inner_.converts_before_resize(); }

  std::unique_ptr<SampleStream> in_order(const std::stop_token& stop) const override {
    return std::make_unique<Stream>(*this, stop);
  }

  std::unique_ptr<SampleStream> shuffled(const Shuffle& /*shuffle*/, const std::stop_token& /*stop*/) const override {
    throw std::logic_error("stamps are only for samples in their stored order");
  }

 private:
  class Stream : public SampleStream {
   public:
    Stream(const StampedSource& source, const std::stop_token& stop)
        : source_(source), stop_(stop), inner_(source.inner_.in_order(stop)) {}

    std::optional<Sample> next() override {
      while (std::optional<Sample> sample = inner_->next()) {
        sample->stamp = digest_of_stamp(sample->image);
        if (!source_.keeps_ || source_.keeps_(*sample)) return sample;
        ++source_.passed_over_;
        if (stop_.stop_requested()) fail("reading was cancelled");
      }
      return std::nullopt;
    }

    void skip(int64_t count) override { source_.keeps_ ? SampleStream::skip(count) : inner_->skip(count); }

   private:
    const StampedSource& source_;
    std::stop_token stop_;
    std::unique_ptr<SampleStream> inner_;
  };

  const Source& inner_;
  std::function<bool(const Sample&)> keeps_;
  mutable std::atomic<int64_t> passed_over_ = 0;
};

class RandomPart : public Source {
 public:
  RandomPart(const Source& inner, Shuffle shuffle) : inner_(inner), shuffle_(std::move(shuffle)) {}

  std::optional<int64_t> size() const override { return shuffle_.wanted; }
  int64_t activity() const override { return inner_.activity(); }
  bool converts_before_resize() const override { return inner_.converts_before_resize(); }

  std::unique_ptr<SampleStream> in_order(const std::stop_token& stop) const override {
    return std::make_unique<Stream>(inner_.shuffled(shuffle_, stop), shuffle_.wanted);
  }

  std::unique_ptr<SampleStream> shuffled(const Shuffle& /*shuffle*/, const std::stop_token& /*stop*/) const override {
    throw std::logic_error("a random part is read only in its own order");
  }

 private:
  class Stream : public SampleStream {
   public:
    Stream(std::unique_ptr<SampleStream> inner, int64_t count) : inner_(std::move(inner)), left_(count) {}

    std::optional<Sample> next() override { return left_-- > 0 ? inner_->next() : std::nullopt; }

   private:
    std::unique_ptr<SampleStream> inner_;
    int64_t left_;
  };

  const Source& inner_;
  Shuffle shuffle_;
};

}  // namespace

Sample sample_of(const std::string& path, int64_t label) {
  return {.name = path, .image = FileRange{.path = path}, .label = label};
}

Sample sample_in_folder(const std::string& folder, const std::string& path, int64_t label) {
  Sample sample = sample_of(path, label);
  if (const std::string start = fs::path(folder) / ""; path.starts_with(start))
    sample.key_start = static_cast<uint32_t>(start.size());
  return sample;
}

const std::string& draw_caption(const SampleExtras& extras, Random& random) {
  double total = 0;
  for (const auto& [caption, weight] : extras.captions) total += weight;
  double left = random.uniform(0, total);
  for (const auto& [caption, weight] : extras.captions) {
    left -= weight;
    if (left < 0) return caption;
  }
  return extras.captions.back().first;
}

Sample fetched(Sample sample) {
  if (!sample.deferred) return sample;
  try {
    return sample.deferred();
  } catch (const Error& error) {
    return {.name = std::move(sample.name), .read_error = error.what()};
  }
}

std::string read_bytes(EncodedImage image) {
  if (auto* bytes = std::get_if<std::string>(&image)) return std::move(*bytes);
  const FileRange& range = std::get<FileRange>(image);
  return range.size ? read_file_range(range.path, range.offset, *range.size) : read_file(range.path);
}

std::string place_of(const Sample& sample) {
  return sample.origin.empty() ? sample.name : sample.origin + ": " + sample.name;
}

int64_t digest_of_stamp(const EncodedImage& image) {
  const auto* range = std::get_if<FileRange>(&image);
  if (range == nullptr) return digest_of({std::get<std::string>(image)});
  return digest_of({stamp_of(range->path), concat(range->offset, " ", range->size.value_or(0))});
}

std::unique_ptr<Source> with_stamps(const Source& source, std::function<bool(const Sample&)> keeps) {
  return std::make_unique<StampedSource>(source, std::move(keeps));
}

std::unique_ptr<Source> random_part(const Source& source, int64_t count, int64_t seed) {
  return std::make_unique<RandomPart>(source, Shuffle{.seed = seed, .wanted = count});
}

}  // namespace diptych
