#pragma once

#include <set>

#include "base/strings.h"

// A published data set often holds its training, validation and test samples together.
namespace diptych {

// What the samples are for, which chooses the split where the user names none.
// Cleaning takes the only split, or else that for training.
enum class Purpose : uint8_t { kAny, kTraining, kValidation, kCleaning };

struct SplitRequest {
  std::string name;  // From `ADDRESS#name`. It may be, or start with, the folder of a subset.
  Purpose purpose = Purpose::kAny;
};

inline constexpr std::string_view kHubPrefix = "hf-hub:";
inline bool is_hub_address(std::string_view address) { return address.starts_with(kHubPrefix); }

// The address without its `#name`, and the name. A file, a command or a URL keeps a `#` of its own.
std::pair<std::string, std::string> part_from_split(const std::string& address);

// "train", "validation" or "test" for a usual spelling of one, such as `val`. Empty for any other word.
std::string_view usual_split(std::string_view word);

// The one of `splits` that is asked for. Empty if that is all of them. Failures do not name the data set.
std::string choose_split(const std::set<std::string>& splits, const SplitRequest& request);

// The split that a file's folders or its name put it in, as Hugging Face reads them. Empty if there is none.
std::string split_of_file(std::string_view relative_path);

// Those of a repository's files that are asked for. Fails if they lie in the folders of several subsets.
Strings choose_files(Strings relative_paths, const SplitRequest& request);

}  // namespace diptych
