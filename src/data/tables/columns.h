#pragma once

#include "base/error.h"
#include "data/source.h"
#include "data/tables/options.h"

// Which column of a table is the one that is wanted.
namespace diptych {

struct Column {
  enum class Holds : uint8_t { kOther, kImages, kCaptions, kLabels };

  std::string name;
  std::string flag;  // That names another, for messages.
  Holds holds = Holds::kOther;
  bool may_be_guessed = false;  // From what it holds, if no column has the name.
  bool is_optional = false;
};

Column image_column(const TableOptions& options);
Column caption_column(const TableOptions& options);

// The images, and then the captions or labels. Where neither is needed the captions are optional: a list of them still
// repeats its image, so that a table's images stay in step with its texts.
std::vector<Column> columns_for(const TableOptions& options, Annotation annotation);

// A column that a table has.
struct SeenColumn {
  static constexpr size_t kMostValues = 50;

  void add(std::string_view value);

  std::string title;
  Strings values;  // The first that are not empty. Of bytes, only the start.
  bool holds_bytes = false, has_class_names = false;
};

// Nothing in the table could be the column. It may have labels in the place of captions.
class MissingColumn : public Error {
 public:
  using Error::Error;
};

// The title of each `wanted` column, or an empty one if it is optional and absent. A guess is logged for `table`.
Strings choose_columns(const std::vector<Column>& wanted, const std::vector<SeenColumn>& seen,
                       const std::string& table);

std::optional<size_t> find_column(const Strings& titles, const std::string& name);

// A column's name as it is compared where no exact match is found: without case, spaces, hyphens and underscores.
std::string plain_title(std::string_view title);

// As `in_context`, but a MissingColumn stays one.
template <class Work>
auto in_table(const std::string& table, const Work& work) {
  try {
    return work();
  } catch (const MissingColumn& error) {
    throw MissingColumn(concat(table, ": ", error.what()));
  } catch (const std::exception& error) {
    fail(table, ": ", error.what());
  }
}

}  // namespace diptych
