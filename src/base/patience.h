#pragma once

#include <chrono>

namespace diptych {

// A time limit for a wait that is made of short naps. It counts the naps and not the clock, so a job that was suspended
// or asleep does not wake to find its time up.
class Patience {
 public:
  static constexpr std::chrono::milliseconds kNap{50};

  explicit Patience(double seconds) : seconds_(seconds) {}

  // To be called after each nap.
  bool runs_out() { return static_cast<double>(++naps_) * std::chrono::duration<double>(kNap).count() > seconds_; }
  void renew() { naps_ = 0; }

 private:
  double seconds_;
  int64_t naps_ = 0;
};

}  // namespace diptych
