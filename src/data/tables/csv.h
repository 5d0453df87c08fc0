#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace diptych {

// Reads the records of separated text. A field that starts with a quote may hold separators, line ends and doubled
// quotes; a quote anywhere else is an ordinary character, as it is for pandas.
class CsvReader {
 public:
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  // The next record that has something in it.
  std::optional<std::vector<std::string>> next();

  // The line on which that record started, from 1.
  int64_t line() const { return record_line_; }

 private:
  std::string read_field();
  std::string read_quoted();

  std::string_view rest_;
  char separator_;
  int64_t line_ = 1;
  int64_t record_line_ = 1;
};

// Quoted where it must be. Text that a spreadsheet would run as a formula gets an apostrophe before it.
std::string as_csv_cell(std::string_view content);

}  // namespace diptych
