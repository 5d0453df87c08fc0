#include "cli/commands.h"

#include <algorithm>
#include <array>
#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "device/host_memory.h"

namespace diptych::cli {
namespace {

struct Command {
  const char* name;
  void (*run)(std::span<const std::string>);
  const char* summary;
};

constexpr std::array<Command, 10> kCommands{{
    {"train", run_train, "Train or fine-tune CLIP, with open_clip's flags, or a classifier"},
    {"eval", run_eval, "Measure accuracy and retrieval"},
    {"classify", run_classify, "Label images with a classifier"},
    {"caption", run_caption, "Describe images with a CoCa model"},
    {"embed", run_embed, "Write the embeddings of images or texts"},
    {"tokenize", run_tokenize, "Print the token ids of texts"},
    {"export", run_export, "Write a model as a folder, perhaps blended with its starting weights"},
    {"models", run_models, "List the models and their sizes, or profile one"},
    {"doctor", run_doctor, "Check the build, the devices and the fused operators"},
    {"bench", run_bench, "Run the benchmarks of a YAML file"},
}};

void print_usage() {
  std::cout
      << "diptych trains, evaluates and runs CLIP models and image classifiers.\n\nUsage: diptych COMMAND [FLAGS]\n\n";
  for (const Command& command : kCommands) std::cout << string_printf("  %-10s%s\n", command.name, command.summary);
  std::cout << "\n`diptych COMMAND --help` lists a command's flags.\n";
}

void run(std::span<const std::string> arguments) {
  if (arguments.empty()) fail_usage("no command was given. See `diptych --help`.");
  const std::string& name = arguments[0];
  if (name == "--help" || name == "-h") {
    print_usage();
  } else if (name == "--version") {
    std::cout << "diptych " DIPTYCH_VERSION "\n";
  } else {
    const auto* command = std::ranges::find(kCommands, name, &Command::name);
    if (command == kCommands.end()) fail_usage("unknown command '", name, "'. See `diptych --help`.");
    command->run(arguments.subspan(1));
  }
  if (!std::cout.flush()) fail("cannot write to standard output");
}

}  // namespace

int run_program(std::span<const std::string> arguments) {
  try {
    keep_freed_memory();
    run(arguments);
    return 0;
  } catch (const Exit& exit) {
    return exit.status();
  } catch (const UsageError& error) {
    log::fatal(error.what());
    return 2;
  } catch (const std::exception& error) {
    log::fatal(describe(error));
  }
  return 1;
}

}  // namespace diptych::cli
