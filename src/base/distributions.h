#pragma once

#include "base/random.h"

// The standard library's distributions differ from one library to the next, and a resumed run must draw the same.
namespace diptych {

// Beta(alpha, alpha), for alpha above 0.
double draw_beta(double alpha, Random& random);

}  // namespace diptych
