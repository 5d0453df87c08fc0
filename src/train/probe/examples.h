#pragma once

#include "dist/group.h"
#include "models/classifier/classifier.h"

namespace diptych {

// Labelled pictures as a classifier's head sees them, on the CPU.
struct Examples {
  at::Tensor features;  // [pictures, width]
  at::Tensor labels;
};

// Runs the encoder once on each picture, with the ranks sharing the work; each gets the whole result. A picture that
// cannot be read is left out with a warning, and more than `max_bad_fraction` of them are an error. A file that a class
// has several times counts once, and one that is under two classes gets a warning.
Examples embed_examples(const Group& group, const Classifier& model, const Source& pictures, LoaderOptions loader,
                        double max_bad_fraction);

}  // namespace diptych
