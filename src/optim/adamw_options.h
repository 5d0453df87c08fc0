#pragma once

namespace diptych {

struct AdamWOptions {
  double lr = 5e-4;  // The peak; each step is given its own rate.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.2;
};

}  // namespace diptych
