#pragma once

#include "base/json.h"
#include "data/classes.h"
#include "data/datasets.h"
#include "image/formats.h"
#include "image/image.h"

// Data as a person has it, with all its flaws, for `data check` and `data pack`.
namespace diptych {

struct CollectionOptions {
  std::string address;
  TableOptions table;
  bool has_labels = false;  // A table has them in the place of captions.
  int64_t workers = 4;
};

// A table or a folder.
struct Collection {
  std::string kind;
  Annotation annotation = Annotation::kCaption;
  std::unique_ptr<Source> samples;  // Also those that lack their annotation, or their file.
  Strings class_names;
  Strings other_files;  // Of a folder: neither pictures nor text.

  bool is_annotated(const Sample& sample) const;
};

// A folder has classes if its images all lie in folders and under half have a caption. See `with_captions` for the
// flag.
Collection open_collection(const CollectionOptions& options, bool reports_flaws = false);

struct Inspected {
  Sample sample;
  std::string fault;  // Names it. If this is not empty, the rest is not set.
  ImageFormat format = ImageFormat::kJpeg;
  Size size;
  int64_t digest = 0;  // Of the image's bytes.
};

// Decodes every image that `next` gives, on `workers` threads, and gives the results to `take` in order.
void inspect_each(const std::function<std::optional<Sample>()>& next, int64_t workers,
                  const std::function<void(Inspected)>& take);

// Reads and decodes everything, and returns the findings that docs/data.md lists. For local shards that are whole, it
// writes the counts that training reads.
Json check_data(const CollectionOptions& options);

struct PackOptions {
  CollectionOptions input;
  std::string output;
  double val_fraction = 0;  // Of the distinct images.
  int64_t samples_per_shard = 1000;
  int64_t seed = 0;
};

// Writes shuffled WebDataset shards, laid out as docs/formats.md says. What cannot be used is named, and left out.
void pack_data(const PackOptions& options);

}  // namespace diptych
