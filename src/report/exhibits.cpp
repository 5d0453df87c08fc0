#include "report/exhibits.h"

#include <utility>

#include "base/error.h"
#include "data/samples.h"
#include "image/preprocess.h"
#include "report/contact_sheet.h"

namespace diptych::report {

Exhibits::Exhibits(const Source& source, const std::set<int64_t>& rows, PixelMode mode) {
  const std::unique_ptr<SampleStream> stream = source.in_order({});
  for (int64_t next = 0; const int64_t row : rows) {
    stream->skip(row - std::exchange(next, row + 1));
    Sample sample = fetched(stream->next().value_or(Sample{.read_error = "the data has changed since it was scored"}));
    if (!sample.read_error.empty()) fail(sample.read_error);
    const Image whole = preprocess(decode_image(read_bytes(std::move(sample.image)), mode),
                                   {.resize_mode = ResizeMode::kLongest, .fill_color = 255});
    kept_.emplace(row, Exhibit{whole, sample.name, sample.caption});
  }
}

std::string Exhibits::tile(int64_t row, const std::string& note) const {
  return picture_tile(kept_.at(row).picture, kept_.at(row).name, note);
}

}  // namespace diptych::report
