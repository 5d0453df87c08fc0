#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace diptych::report {

// Values by the number of epochs that were trained.
using Curve = std::map<double, double>;

struct RunLog {
  std::string name;
  Curve loss, rate, speed, logit_scale, accuracy;
  std::map<std::string, Curve> evaluations;
  std::map<std::string, std::string> flags;
};

// The `out.log` of diptych or open_clip, or a job's output that has its lines among others. Where a resume goes back,
// the later lines count.
RunLog parse_run_log(std::string_view text);

// Such a file, or the folder of a run. Fails if it has no steps and no evaluations.
RunLog read_run_log(const std::string& path);

}  // namespace diptych::report
