#include "train/checkpoints/step_folders.h"

#include "base/log.h"
#include "formats/tensor_file.h"
#include "models/classifier_resolve.h"

namespace diptych {

void prepare_step_folders(const fs::path& folder, bool resumes) {
  if (folder.empty()) return;
  make_directories(folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (resumes || !entry.path().filename().string().starts_with("step_")) continue;
    log::warning(folder.string(),
                 " holds the steps of an earlier run. Those that this one saves too will be replaced.");
    return;
  }
}

void save_step_folders(const fs::path& folder, const std::vector<int64_t>& numbers, const Value& checkpoint) {
  const auto file = [&](int64_t number) { return folder / concat("step_", number) / kStepFile; };
  for (const int64_t number : numbers) {
    make_directories(file(number).parent_path());
    if (number == numbers[0]) {
      write_torch_file(file(number), checkpoint);
    } else {
      duplicate_file(file(numbers[0]), file(number));
    }
    log::info("Saved ", file(number).parent_path().string());
  }
}

}  // namespace diptych
