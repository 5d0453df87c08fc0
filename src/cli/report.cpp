#include "cli/commands.h"
#include "cli/flags.h"
#include "report/runs_page.h"

namespace diptych::cli {

void run_report(std::span<const std::string> arguments) {
  Words runs;
  std::string output = "report.html";
  Flags flags("report", "Draws the loss, learning rate, speed and evaluations of runs, side by side on one HTML page.",
              "diptych report logs/first logs/tuned --output report.html");
  flags.section("Runs");
  flags.add_list("RUNS", runs, "The folders of runs of diptych or open_clip, or their logs");
  flags.add("--output", output, "The page");
  if (!flags.parse(arguments)) return;

  if (runs.empty()) fail_usage("name the folder of a run, or its log");
  report::write_runs_page(output, runs);
}

}  // namespace diptych::cli
