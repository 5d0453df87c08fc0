#pragma once

#include <string>
#include <vector>

#include "data/tables/table.h"
#include "io/file.h"

namespace diptych {

// What `--texts` names: a file with a text on each line, or a table with one in each row. Blank ones count, so that
// the texts of a table stay in step with its images.
class Texts {
 public:
  // A file without a table's ending is a table if it starts as one, or if the user has named its column of captions.
  Texts(const fs::path& path, const TableOptions& table);

  int64_t size() const { return size_; }

  // Gives each in turn. It must not outlive the texts.
  class Reader {
   public:
    explicit Reader(const Texts& texts) : texts_(texts), rest_(texts.file_.bytes) {}
    bool has_more() const { return given_ < texts_.size_; }
    std::string_view next();

   private:
    const Texts& texts_;
    std::string_view rest_;
    int64_t given_ = 0;
  };

 private:
  void read_file_of_texts(const fs::path& path, const TableOptions& table);
  void read_data_set(const std::string& address, const TableOptions& table);

  MappedFile file_;
  std::vector<std::string> captions_;
  int64_t size_ = 0;
};

}  // namespace diptych
