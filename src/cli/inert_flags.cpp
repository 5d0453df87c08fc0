#include "cli/inert_flags.h"

#include <algorithm>

#include "base/error.h"

namespace diptych::cli {
namespace {

struct NotNeeded {
  const char* name;
  const char* reason;
};

constexpr const char* kExactLoss = "the loss is always the exact global one, in memory linear in the batch";
constexpr const char* kCompiled = "the model is compiled code with fused operators already";

constexpr std::array<NotNeeded, 9> kNotNeeded{{
    {"--lock-text-freeze-layer-norm", "a locked block is always locked with its norms"},
    {"--local-loss", kExactLoss},
    {"--gather-with-grad", kExactLoss},
    {"--torchcompile", kCompiled},
    {"--torchscript", kCompiled},
    {"--trace", kCompiled},
    {"--log-local", "rank 0 logs for all, and the others write their own warnings to standard error"},
    {"--horovod", "ranks are found from the launcher's variables, mpirun's among them"},
    {"--ddp-static-graph", "gradients are always summed in one fixed order, during the backward pass"},
}};

struct NotBuilt {
  const char* name;
  const char* unset = "False";  // Which marks a switch.
};

constexpr std::array<NotBuilt, 4> kNotBuilt{
    {{"--pretrained-image"}, {"--use-bnb-linear", "None"}, {"--debug"}, {"--copy-codebase"}}};

// A classifier takes these only at their defaults.
constexpr std::array<NotBuilt, 13> kOnlyForClip{{
    {"--force-context-length", "None"},
    {"--force-patch-dropout", "None"},
    {"--force-custom-text"},
    {"--lock-image"},
    {"--lock-image-unlocked-groups", "0"},
    {"--lock-image-freeze-bn-stats"},
    {"--lock-text"},
    {"--lock-text-unlocked-layers", "0"},
    {"--siglip"},
    {"--coca-caption-loss-weight", "2.0"},
    {"--coca-contrastive-loss-weight", "1.0"},
    {"--distill-model", "None"},
    {"--distill-pretrained", "None"},
}};

constexpr std::array kIpuFlags{"--executable-cache-dir", "--ipus-per-replica",    "--layers-per-ipu",
                               "--matmul-proportion",    "--stochastic-rounding", "--prefetch-depth",
                               "--rebatched-worker-size"};

void refuse(Flags& flags, const NotBuilt& flag, const char* reason) {
  if (flags.has(flag.name)) return;
  const auto check = [flag, reason](const Words& words) {
    if (words != Words{flag.unset}) fail(reason);
  };
  const bool is_switch = std::string_view(flag.unset) == "False";
  flags.add_custom(flag.name, is_switch ? Flags::Arity::kNone : Flags::Arity::kOneOrMore, check, flag.unset, "");
}

}  // namespace

void add_ipu_flags(Flags& flags, Words& remarks) {
  flags.section("Accepted, and not needed");
  const auto add = [&](const char* name, const char* reason) {
    const auto explain = [name, reason, &remarks](const Words& /*words*/) {
      remarks.push_back(concat(name, " is not needed: ", reason));
    };
    flags.add_custom(name, Flags::Arity::kAny, explain, "None", reason);
  };
  add("--byteio", "images always travel as bytes, and are normalised on the device");
  for (const char* name : kIpuFlags) add(name, "only an IPU has use for it");
}

void add_inert_flags(Flags& flags, Words& remarks) {
  flags.section("Accepted, and not needed");
  for (const NotNeeded& flag : kNotNeeded) {
    const auto explain = [flag, &remarks](const Words& /*none*/) {
      remarks.push_back(concat(flag.name, " is not needed: ", flag.reason));
    };
    flags.add_custom(flag.name, Flags::Arity::kNone, explain, "False", flag.reason);
  }
  const auto explain_exchange = [&remarks](const Words& words) {
    constexpr std::array kWays{"bidir", "shift", "reduce", "gather", "None"};
    if (std::ranges::count(kWays, words[0]) == 0) fail("'", words[0], "' is not one of ", join(kWays));
    remarks.push_back(concat("--loss-dist-impl is not needed: ", kExactLoss));
  };
  flags.add_custom("--loss-dist-impl", Flags::Arity::kOne, explain_exchange, "None", kExactLoss);
  flags.section("");  // Not listed in the help.
  for (const NotBuilt& flag : kNotBuilt) refuse(flags, flag, "this flag is not built yet");
  for (const NotBuilt& flag : kOnlyForClip)
    refuse(flags, flag, "this flag is for CLIP models, and not for classifiers");
}

}  // namespace diptych::cli
