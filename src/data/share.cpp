#include "data/share.h"

namespace diptych {
namespace {

class SharedStream : public SampleStream {
 public:
  SharedStream(std::unique_ptr<SampleStream> stream, const Share& share) : stream_(std::move(stream)), share_(share) {}

  std::optional<Sample> next() override {
    if (given_ % share_.run == 0) stream_->skip(share_.index * share_.run);
    std::optional<Sample> sample = stream_->next();
    spares_ = stream_->spares();
    if (++given_ % share_.run == 0) stream_->skip((share_.readers - 1 - share_.index) * share_.run);
    return sample;
  }

  Position position() const override { return stream_->position(); }
  Spares spares() const override { return spares_; }

 private:
  std::unique_ptr<SampleStream> stream_;
  Share share_;
  int64_t given_ = 0;
  Spares spares_;
};

}  // namespace

std::unique_ptr<SampleStream> take_share(std::unique_ptr<SampleStream> stream, const Share& share) {
  if (share.readers == 1) return stream;
  return std::make_unique<SharedStream>(std::move(stream), share);
}

}  // namespace diptych
