#include <algorithm>

#include "cli/train_flags.h"

namespace diptych::cli {
namespace {

struct Inert {
  const char* name;
  const char* reason;
};

constexpr const char* kNeedless = " is not needed: ";
constexpr const char* kExactLoss = "the loss is always the exact global one, in memory linear in the batch";
constexpr const char* kCompiled = "the model is compiled code with fused operators already";

// In open_clip these change only the speed.
constexpr std::array<Inert, 4> kNotNeeded{{
    {"--torchcompile", kCompiled},
    {"--torchscript", kCompiled},
    {"--trace", kCompiled},
    {"--ddp-static-graph", "gradients are always summed in one fixed order, during the backward pass"},
}};

// With or without these, open_clip computes or writes something else.
constexpr std::array<Inert, 4> kDifferent{{
    {"--local-loss", "the loss that is logged is that of the global batch, and not rank 0's"},
    {"--gather-with-grad", "the gradient is that of the global batch even without it"},
    {"--log-local", "no file out-RANK is written. Rank 0 writes out.log, and the others warn on standard error"},
    {"--horovod", "Horovod is not used. Ranks are found from the launcher's variables, mpirun's among them"},
}};

void add_accepted(Flags& flags, const Inert& flag, const char* verdict, Words& remarks,
                  Flags::Arity arity = Flags::Arity::kNone) {
  const auto explain = [flag, verdict, &remarks](const Words& /*words*/) {
    remarks.push_back(concat(flag.name, verdict, flag.reason));
  };
  flags.add_custom(flag.name, arity, explain, arity == Flags::Arity::kNone ? "False" : "None", flag.reason);
}

struct NotBuilt {
  const char* name;
  const char* unset = "False";  // Which marks a switch.
};

constexpr std::array<NotBuilt, 3> kNotBuilt{{{"--use-bnb-linear", "None"}, {"--debug"}, {"--copy-codebase"}}};

// A classifier takes these only at their defaults.
constexpr std::array<NotBuilt, 15> kOnlyForClip{{
    {"--force-context-length", "None"},
    {"--force-patch-dropout", "None"},
    {"--force-custom-text"},
    {"--lock-image"},
    {"--lock-image-unlocked-groups", "0"},
    {"--lock-image-freeze-bn-stats"},
    {"--lock-text"},
    {"--lock-text-unlocked-layers", "0"},
    {"--lock-text-freeze-layer-norm"},
    {"--pretrained-image"},
    {"--siglip"},
    {"--coca-caption-loss-weight", "2.0"},
    {"--coca-contrastive-loss-weight", "1.0"},
    {"--distill-model", "None"},
    {"--distill-pretrained", "None"},
}};

constexpr std::array kIpuFlags{"--executable-cache-dir", "--matmul-proportion", "--stochastic-rounding",
                               "--prefetch-depth", "--rebatched-worker-size"};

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
  const auto add = [&](const Inert& flag) { add_accepted(flags, flag, kNeedless, remarks, Flags::Arity::kAny); };
  add({"--byteio", "images always travel as bytes, and are normalised on the device"});
  for (const char* name : kIpuFlags) add({name, "only an IPU has use for it"});
}

void add_inert_flags(Flags& flags, Words& remarks) {
  flags.section("Accepted, and different from open_clip");
  for (const Inert& flag : kDifferent) add_accepted(flags, flag, " differs from open_clip: ", remarks);
  flags.section("Accepted, and not needed");
  for (const Inert& flag : kNotNeeded) add_accepted(flags, flag, kNeedless, remarks);
  const auto explain_exchange = [&remarks](const Words& words) {
    constexpr std::array kWays{"bidir", "shift", "reduce", "gather", "None"};
    if (std::ranges::count(kWays, words[0]) == 0) fail("'", words[0], "' is not one of ", join(kWays));
    remarks.push_back(concat("--loss-dist-impl", kNeedless, kExactLoss));
  };
  flags.add_custom("--loss-dist-impl", Flags::Arity::kOne, explain_exchange, "None", kExactLoss);
  flags.section("");  // Not listed in the help.
  for (const NotBuilt& flag : kNotBuilt) refuse(flags, flag, "this flag is not built yet");
  for (const NotBuilt& flag : kOnlyForClip)
    refuse(flags, flag, "this flag is for CLIP models, and not for classifiers");
}

}  // namespace diptych::cli
