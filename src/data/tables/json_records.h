#pragma once

#include "base/json.h"
#include "data/tables/records.h"

// Records that are objects: JSON Lines, an array, COCO's captions and Karpathy's splits.
namespace diptych {

bool starts_as_json(std::string_view text);
void read_json_records(std::string_view text, const RecordRequest& request, const TakeRecord& take);

// For rows of Parquet too.

// Notes the object's values in the columns of its keys, and adds those that are new.
void survey_object(const Json& object, std::vector<SeenColumn>& seen);

// A list gives several, and null or an empty list gives one that is empty. Fails for an object.
Strings fields_in(const Json& value, const std::string& key);

// `titles` are those that `choose_columns` gave for `columns`.
void take_object(Place place, const Json& object, const std::vector<Column>& columns, const Strings& titles,
                 const TakeRecord& take);

}  // namespace diptych
