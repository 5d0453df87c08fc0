#include <iostream>

#include "api/jobs.h"
#include "cli/commands.h"
#include "cli/flags.h"

namespace diptych::cli {

void run_doctor(std::span<const std::string> arguments) {
  std::optional<std::string> device;
  Flags flags("doctor", "Describes the build and the devices, and checks each fused operator against its plain form.",
              "diptych doctor --device cuda");
  flags.section("Execution");
  flags.add("--device", device, "Check only this one, and fail if it is missing");
  if (flags.parse(arguments)) print_checkup(std::cout, device);
}

}  // namespace diptych::cli
