#include <iostream>

#include "cli/commands.h"
#include "cli/flags.h"

namespace diptych::cli {
namespace {

// The program is asked each time, so a script that was saved fits every later release.
constexpr Names<std::string_view, 2> kScripts{{
    {"bash", R"(_diptych() {
  mapfile -t COMPREPLY < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _diptych diptych
)"},
    {"zsh", R"script(_diptych() {
  local -a found=(${(f)"$("${(Q)words[1]}" __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
  compadd -a found || _files
}
compdef _diptych diptych
)script"},
}};

}  // namespace

void run_completion(std::span<const std::string> arguments) {
  std::optional<std::string_view> script;
  Flags flags("completion", "Prints the script with which a shell completes commands, flags, models and tags.",
              "source <(diptych completion bash)");
  flags.section("Shell");
  flags.add_choice("SHELL", script, kScripts, "One of");
  if (!flags.parse(arguments)) return;

  if (!script) fail_usage("name a shell: bash or zsh");
  std::cout << *script;
}

}  // namespace diptych::cli
