#pragma once

#include <map>
#include <set>

#include "data/source.h"
#include "image/decode.h"

namespace diptych::report {

// Some samples of a source, read again. A row is a sample's place in the stored order.
class Exhibits {
 public:
  Exhibits(const Source& source, const std::set<int64_t>& rows, PixelMode mode);

  const std::string& caption(int64_t row) const { return kept_.at(row).caption; }
  std::string tile(int64_t row, const std::string& note) const;

 private:
  struct Exhibit {
    Image picture;
    std::string name, caption;
  };
  std::map<int64_t, Exhibit> kept_;
};

}  // namespace diptych::report
