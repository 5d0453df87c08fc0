#pragma once

#include "report/run_log.h"

namespace diptych::report {

// The class that gives run `number` its colour.
std::string run_class(size_t number);

// Four significant digits.
std::string brief(double value);

// An HTML figure with a line for each run. Empty if no curve has a point.
std::string chart(const std::string& title, const std::vector<Curve>& curves, double last_epoch);

}  // namespace diptych::report
