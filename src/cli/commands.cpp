#include "cli/commands.h"

#include <algorithm>
#include <array>
#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "base/secrets.h"
#include "base/signals.h"
#include "base/suggest.h"
#include "cli/flags.h"
#include "device/devices.h"

namespace diptych::cli {
namespace {

struct Command {
  const char* name;
  void (*run)(std::span<const std::string>);
  const char* summary;
};

constexpr std::array<Command, 19> kCommands{{
    {"data check", run_data_check, "Count a data set, and name its bad files and duplicates"},
    {"data score", run_data_score, "Score how well captions or labels fit their images"},
    {"data duplicates", run_data_duplicates, "Find near-duplicates, within a set and between two"},
    {"data pack", run_data_pack, "Filter a data set, and write it as shuffled shards"},
    {"train", run_train, "Train or fine-tune CLIP, with open_clip's flags, or a classifier"},
    {"report", run_report, "Draw the curves of runs on one HTML page"},
    {"eval", run_eval, "Measure accuracy and retrieval"},
    {"classify", run_classify, "Label images, with labels of your own or a classifier's"},
    {"search", run_search, "Find images by a text or by an image"},
    {"serve", run_serve, "Answer for embeddings and classes over HTTP, with a search page"},
    {"cache", run_cache, "List or prune the embeddings that searches keep"},
    {"caption", run_caption, "Describe images with a CoCa model"},
    {"embed", run_embed, "Write the embeddings of images or texts"},
    {"tokenize", run_tokenize, "Print the token ids of texts"},
    {"export", run_export, "Write a model as a folder for open_clip, Transformers or ONNX"},
    {"models", run_models, "List the models and their sizes, or profile one"},
    {"doctor", run_doctor, "Check the build, the devices and the fused operators"},
    {"bench", run_bench, "Run the benchmarks of a YAML file"},
    {"completion", run_completion, "Print the script with which a shell completes commands and flags"},
}};

using Arguments = std::span<const std::string>;

// The names of the commands that start with `prefix`.
Words command_names(const std::string& prefix = "") {
  Words names;
  for (const Command& command : kCommands) {
    if (std::string_view(command.name).starts_with(prefix)) names.emplace_back(command.name);
  }
  return names;
}

// Whether it is the first of a command's two words.
bool is_group(const std::string& word) { return !command_names(word + " ").empty(); }

void print_usage(const std::string& prefix) {
  std::cout
      << "diptych trains, evaluates and runs CLIP models and image classifiers.\n\nUsage: diptych COMMAND [FLAGS]\n\n";
  for (const Command& command : kCommands) {
    if (std::string_view(command.name).starts_with(prefix))
      std::cout << string_printf("  %-17s%s\n", command.name, command.summary);
  }
  std::cout << "\n`diptych COMMAND --help` lists a command's flags, with an example.\n";
}

void run_command(Arguments arguments) {
  const size_t words = is_group(arguments[0]) ? 2 : 1;
  if (arguments.size() < words) fail_usage("name one of ", join(command_names(arguments[0] + " ")));
  if (const std::string& last = arguments[words - 1]; last == "--help" || last == "-h") {
    print_usage(join(arguments.first(words - 1)));
    return;
  }
  const std::string name = join(arguments.first(words), " ");
  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  if (command == kCommands.end()) {
    const std::string like = did_you_mean(name, command_names());
    fail_usage("unknown command '", name, "'.",
               like.empty() ? did_you_mean("data " + name, command_names("data ")) : like, " See `diptych --help`.");
  }
  command->run(arguments.subspan(words));
}

// What the scripts of `diptych completion` call. The last argument is the word that is being typed.
void complete(Words arguments) {
  const bool in_group = arguments.size() == 2 && is_group(arguments[0]);
  if (arguments.size() > 1 && !in_group) {
    arguments.back().insert(0, kCompletionMark);
    run_command(arguments);
    return;
  }
  Words words;
  for (const std::string& name : command_names(in_group ? arguments[0] + " " : ""))
    words.emplace_back(split(name, " ")[in_group ? 1 : 0]);
  words.erase(std::ranges::unique(words).begin(), words.end());
  print_completions(words, arguments.back());
}

void run(Arguments arguments) {
  if (arguments.empty()) fail_usage("no command was given. See `diptych --help`.");
  if (arguments[0] == "--version") {
    std::cout << "diptych " DIPTYCH_VERSION "\n";
  } else if (arguments[0] == "__complete" && arguments.size() > 1) {
    complete({arguments.begin() + 1, arguments.end()});
  } else {
    run_command(arguments);
  }
  if (!std::cout.flush()) fail("cannot write to standard output");
}

}  // namespace

int run_program(std::span<const std::string> arguments) {
  try {
    set_up_process();
    keep_freed_memory();
    for (const std::string& argument : arguments) keep_out_of_messages(argument);
    run(arguments);
    return 0;
  } catch (const Exit& exit) {
    return exit.status();
  } catch (const UsageError& error) {
    log::fatal(error.what());
    return 2;
  } catch (const std::exception& error) {
    if (!std::cout && is_output_abandoned()) return 128 + SIGPIPE;
    log::fatal(describe(error));
  }
  return 1;
}

}  // namespace diptych::cli
