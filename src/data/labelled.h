#pragma once

#include "data/classes.h"
#include "data/datasets.h"
#include "data/source.h"
#include "image/image.h"
#include "io/file.h"

namespace diptych {

// Images with a class each: class folders, a table with a column of labels, shards with `cls` members, Parquet, or
// CIFAR-10's binary files. It is opened in two stages, since the model decides what number a class has.
class LabelledData {
 public:
  explicit LabelledData(PairsSpec spec);
  LabelledData(PairsSpec spec, const Layout& layout);

  // Sorted, or as listed beside shards or in Parquet's metadata. Empty where there are only numbers: in other shards,
  // and in synthetic data.
  const Strings& class_names() const { return names_; }

  // May be called once. Fails if a class is not one of `classes`. Synthetic images are random, and of that `size`.
  std::unique_ptr<Source> open(const Classes& classes, Size size);

 private:
  void read(const Layout& layout);
  void number_captions(Strings listed = {});

  PairsSpec spec_;
  std::unique_ptr<ShardSource> shards_;
  std::vector<Sample> samples_;  // Labelled by their place in `names_`.
  Strings names_;
};

// Where the two parts of a data set lie in its folder. One that is absent is empty.
struct Splits {
  std::string train, validation;
};
Splits find_splits(const fs::path& folder);

// Fails unless every label is below `classes`.
void check_labels(const Labels& labels, const Strings& sample_names, int64_t classes);

// The binary version of CIFAR-10. Its folder stands for the training set.
constexpr const char* kCifarTestFile = "test_batch.bin";

// Whether this is that folder, or the test set's file.
bool is_cifar_address(const fs::path& address);

// Each sample has the name of its class as its caption.
std::vector<Sample> read_cifar(const fs::path& address);

}  // namespace diptych
