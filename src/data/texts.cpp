#include "data/texts.h"

#include "base/error.h"
#include "base/lines.h"
#include "data/records.h"
#include "io/text_file.h"

namespace diptych {

Texts::Texts(const fs::path& path, const TableOptions& table) : file_(map_text_file(path, table.encoding)) {
  const Column captions{table.caption_column, "--csv-caption-key"};
  if (!has_table_ending(path) && table.caption_column == TableOptions().caption_column &&
      !has_columns(file_.bytes, table.separator, {{table.image_column}, captions})) {
    size_ = count_lines(file_.bytes);
    return;
  }
  in_context(path.string(), [&] {
    read_records(file_.bytes, table.separator, {captions},
                 [&](int64_t /*line*/, Fields fields) { captions_.push_back(std::move(fields[0])); });
  });
  size_ = std::ssize(captions_);
  file_ = {};
}

std::string_view Texts::Reader::next() {
  ++given_;
  return texts_.captions_.empty() ? take_line(rest_) : texts_.captions_[given_ - 1];
}

}  // namespace diptych
