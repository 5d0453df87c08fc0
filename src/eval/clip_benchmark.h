#pragma once

#include "dist/group.h"
#include "eval/class_sets.h"
#include "io/file.h"
#include "models/clip/clip.h"

namespace diptych {

// The test split of a data set in CLIP_benchmark's WebDataset layout: classes, several labels an image, or captions.
// All but the images is read at once, so that a mistake shows before any work is done.
class ClipBenchmark {
 public:
  // `files` take the place of the folder's own lists.
  ClipBenchmark(const fs::path& folder, PromptFiles files);

  // CLIP_benchmark's metrics, under its keys. The work is spread over the ranks, and each gets the whole result.
  Json operator()(const Clip& model, LoaderOptions loader, const Group& group) const;

 private:
  void read_annotations(const std::string& type);

  std::string shards_;
  std::unique_ptr<Source> images_;
  int64_t size_ = 0;
  Prompts prompts_;

  // One of these three is filled.
  std::vector<int64_t> labels_;
  std::vector<std::vector<bool>> label_sets_;
  std::vector<std::string> captions_;
  std::vector<int64_t> image_of_caption_;
};

}  // namespace diptych
