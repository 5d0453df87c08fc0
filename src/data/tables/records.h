#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

// Tables as people save them: separated text in any dialect, perhaps below a title, or JSON Lines.
namespace diptych {

using Fields = std::vector<std::string>;

struct Column {
  std::string name;
  std::string flag;  // That names another, for messages.
};

// Gives `take` each record's first line, and its fields in the order of `columns`. A field that a record lacks is
// empty. The header is the first record that has them all. An empty `separator` is detected.
void read_records(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns,
                  const std::function<void(int64_t line, Fields fields)>& take);

// Whether `text` starts with a header that has all the `columns`.
bool has_columns(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns);

// A column's name as it is compared where no exact match is found: without case, spaces, hyphens and underscores.
std::string plain_title(std::string_view title);

}  // namespace diptych
