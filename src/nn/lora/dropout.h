#pragma once

#include "nn/dropout.h"

namespace diptych {

// Tells adapters which sample each of their rows belongs to, so that what they drop does not depend on how a step is
// split. They drop their inputs only on a thread on which one of these lives.
class LoraDropout {
 public:
  LoraDropout(std::span<const int64_t> keys_of_samples, c10::Device device);
  LoraDropout(const LoraDropout&) = delete;
  LoraDropout& operator=(const LoraDropout&) = delete;
  ~LoraDropout();

  static bool is_active();

  // From now on sample i is the rows [offsets[i], offsets[i + 1]).
  static void pack_as(std::span<const int64_t> offsets);

  // For an input with that many rows: those of `pack_as`, or equally many for each sample.
  static ops::Mask mask(int64_t rows, double rate, uint32_t salt);

 private:
  Dropout by_sample_, by_row_;
};

}  // namespace diptych
