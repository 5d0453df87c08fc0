#include "cli/common_flags.h"
#include "cli/train_flags.h"

namespace diptych::cli {
namespace {

// Flags are set in the order in which they were added, so those that follow --lock-TOWER find it set.
void add_lock_flags(Flags& flags, const std::string& tower, const std::string& unit, std::optional<int64_t>& frozen,
                    Words& remarks) {
  const std::string name = "--lock-" + tower, groups = concat(name, "-unlocked-", unit);
  flags.add_custom(
      name, Flags::Arity::kNone, [&frozen](const Words& /*none*/) { frozen = 0; }, "False",
      concat("Do not train the ", tower, " tower"));
  const auto set = [name, groups, &frozen, &remarks](const Words& words) {
    int64_t count = 0;
    parse_word(words[0], kNotNegative, count);
    if (frozen) frozen = count;
    if (!frozen && count > 0) remarks.push_back(concat(groups, " has no effect without ", name));
  };
  flags.add_custom(groups, Flags::Arity::kOne, set, "0",
                   "But for this many from its end: the projection, each block, the embeddings");
}

void add_freezing_flags(Flags& flags, ContrastiveOptions& own, Words& remarks) {
  flags.section("Freezing");
  add_lock_flags(flags, "image", "groups", own.frozen.image, remarks);
  const auto freeze = [&](const Words& /*none*/) {
    own.freeze_statistics = own.frozen.image.has_value();
    if (!own.freeze_statistics) remarks.emplace_back("--lock-image-freeze-bn-stats has no effect without --lock-image");
  };
  flags.add_custom("--lock-image-freeze-bn-stats", Flags::Arity::kNone, freeze, "False",
                   "A frozen tower's BatchNorm uses its running statistics, and leaves them as they are");
  add_lock_flags(flags, "text", "layers", own.frozen.text, remarks);
  flags.add_switch("--lock-text-freeze-layer-norm", own.frozen.freezes_text_norms,
                   "Freeze the norms of a BERT's or a RoBERTa's frozen layers too");
}

void add_loss_flags(Flags& flags, ContrastiveOptions& own, ModelRequest& model) {
  flags.section("Loss");
  flags.add_switch("--siglip", model.sigmoid_loss, "SigLIP's sigmoid loss; the default for a model with a logit bias");
  flags.add_custom(
      "--no-siglip", Flags::Arity::kNone, [&own](const Words& /*none*/) { own.sigmoid_loss = false; }, "False",
      "CLIP's softmax, even for such a model");
  flags.make_rivals("--siglip", "--no-siglip");
  flags.add("--coca-contrastive-loss-weight", own.contrastive_weight, "In a CoCa's loss", kNotNegative);
  flags.add("--coca-caption-loss-weight", own.caption_weight, "Likewise", kNotNegative);
  add_name_flag(flags, "--distill-model", own.teacher.model, "A teacher, as for --model");
  add_name_flag(flags, "--distill-pretrained", own.teacher.pretrained, "Its weights, as for --pretrained");
}

}  // namespace

void add_contrastive_flags(Flags& flags, ContrastiveOptions& own, ModelRequest& model, Words& remarks) {
  add_size_flags(flags, model);
  flags.add("--force-patch-dropout", model.patch_dropout, "The share of each image's patches that training leaves out",
            {0, 0.999});
  flags.add_switch("--force-custom-text", model.custom_text, "Name the text tower's weights text.*");
  const auto start_image = [&model](const Words& words) {
    const std::string source = join(words);
    if (ascii_lower(source) != "false") model.pretrained_image = ascii_lower(source) == "true" ? "" : source;
  };
  flags.add_custom(
      "--pretrained-image", Flags::Arity::kAtMostOne, start_image, "False",
      "Start a timm image tower from timm's weights for it, or from those of hf-hub:REPO, a folder or a file");
  add_freezing_flags(flags, own, remarks);
  add_loss_flags(flags, own, model);
}

}  // namespace diptych::cli
