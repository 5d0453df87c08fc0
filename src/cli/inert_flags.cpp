#include "cli/inert_flags.h"

#include "base/log.h"

namespace diptych::cli {
namespace {

struct NotNeeded {
  const char* name;
  const char* reason;
};

constexpr const char* kExactLoss = "the loss is always the exact global one, in memory linear in the batch";
constexpr const char* kCompiled = "the model is compiled code with fused operators already";

constexpr std::array<NotNeeded, 6> kNotNeeded{{
    {"--local-loss", kExactLoss},
    {"--gather-with-grad", kExactLoss},
    {"--torchcompile", kCompiled},
    {"--torchscript", kCompiled},
    {"--trace", kCompiled},
    {"--log-local", "there is one process, and so one log"},
}};

struct NotBuilt {
  const char* name;
  const char* unset = "False";  // Which marks a switch.
};

constexpr std::array<NotBuilt, 33> kNotBuilt{{
    {"--opt", "adamw"},
    {"--momentum", "None"},
    {"--pretrained-image"},
    {"--force-context-length", "None"},
    {"--force-image-size", "None"},
    {"--force-patch-dropout", "None"},
    {"--force-custom-text"},
    {"--lock-image"},
    {"--lock-image-unlocked-groups", "0"},
    {"--lock-image-freeze-bn-stats"},
    {"--lock-text"},
    {"--lock-text-unlocked-layers", "0"},
    {"--lock-text-freeze-layer-norm"},
    {"--siglip"},
    {"--loss-dist-impl", "None"},
    {"--coca-caption-loss-weight", "2.0"},
    {"--coca-contrastive-loss-weight", "1.0"},
    {"--distill-model", "None"},
    {"--distill-pretrained", "None"},
    {"--use-bnb-linear", "None"},
    {"--dist-url", "None"},
    {"--dist-backend", "None"},
    {"--horovod"},
    {"--ddp-static-graph"},
    {"--no-set-device-rank"},
    {"--use-bn-sync"},
    {"--remote-sync", "None"},
    {"--remote-sync-frequency", "300"},
    {"--remote-sync-protocol", "s3"},
    {"--wandb-notes", ""},
    {"--wandb-project-name", "open-clip"},
    {"--debug"},
    {"--copy-codebase"},
}};

}  // namespace

void add_inert_flags(Flags& flags) {
  flags.section("Accepted, and not needed");
  for (const NotNeeded& flag : kNotNeeded) {
    const auto explain = [flag](const Words& /*none*/) { log::info(flag.name, " is not needed: ", flag.reason); };
    flags.add_custom(flag.name, Flags::Arity::kNone, explain, "False", flag.reason);
  }
  flags.section("");  // Not listed in the help.
  for (const NotBuilt& flag : kNotBuilt) {
    const auto refuse = [flag](const Words& words) {
      if (words != Words{flag.unset}) fail("this flag is not built yet");
    };
    const bool is_switch = std::string_view(flag.unset) == "False";
    flags.add_custom(flag.name, is_switch ? Flags::Arity::kNone : Flags::Arity::kOneOrMore, refuse, flag.unset, "");
  }
}

}  // namespace diptych::cli
