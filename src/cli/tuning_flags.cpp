#include "cli/train_flags.h"

namespace diptych::cli {
namespace {

// A flag that is given no values has one empty word.
Words without_blanks(Words words) {
  std::erase(words, "");
  return words;
}

template <class Kind, size_t N>
void add_set(Flags& flags, const char* name, std::set<Kind>& target, const Names<Kind, N>& names, const char* help) {
  const auto set = [&target, &names](const Words& words) {
    for (const std::string& word : words) {
      for (const std::string_view part : split(word, ",")) target.insert(from_name(names, part));
    }
  };
  flags.add_custom(name, Flags::Arity::kOneOrMore, set, "None",
                   concat(help, ", of ", join(std::views::keys(names)), "; all by default"));
}

void add_lora_flags(Flags& flags, LoraOptions& lora) {
  flags.section("LoRA");
  flags.add("--lora-rank", lora.rank, "Train adapters of this rank, and freeze the model; 0 is off", {0, 4096});
  flags.add("--lora-alpha", lora.alpha, "Their scale, times the rank; by default the rank", {1e-6, 1e6});
  flags.add("--lora-dropout", lora.dropout, "The share of their inputs that is dropped", {0, 0.999});
  add_set(flags, "--lora-targets", lora.targets, kLoraTargetNames, "The matrices that get one");
  add_set(flags, "--lora-towers", lora.towers, kTowerNames, "The towers");
  flags.add("--lora-blocks", lora.blocks, "Only this many blocks at the end of each", kPositiveCount);
}

void add_clip_tuning_flags(Flags& flags, Tuning& tuning) {
  flags.add("--text-layer-decay", tuning.text_layer_decay, "The same for the text tower", {1e-6, 1});
  flags.add_boolean("--mask-duplicates", tuning.masks_duplicates,
                    "Rows that share an image or a caption are not each other's negatives");
  const auto set_blends = [&tuning](const Words& words) {
    for (const std::string& word : without_blanks(words))
      parse_word(word, {0.001, 0.999}, tuning.blends.emplace_back());
  };
  flags.add_custom("--blends", Flags::Arity::kAny, set_blends, "[]",
                   "For --keep-best: also try these shares of the last weights, mixed with the starting ones");
}

}  // namespace

void add_tuning_flags(Flags& flags, TrainOptions& options) {
  Tuning& tuning = options.tuning;
  flags.section("Fine-tuning");
  flags.add("--val-fraction", tuning.val_fraction,
            "With nothing to evaluate on, hold out this share of the images, up to 1,000", {0, 0.5});
  flags.add_custom(
      "--wd-exclude", Flags::Arity::kAny, [&tuning](const Words& words) { tuning.wd_exclude = without_blanks(words); },
      "[]", "Patterns of parameters that do not decay, such as '*positional_embedding'");
  flags.add_boolean("--model-ema", tuning.averages,
                    "Keep a moving average of the weights, which is what is evaluated and loaded");
  flags.add("--model-ema-decay", tuning.average.decay, "The share of itself that it keeps in a step", {0, 1});
  flags.add_boolean("--model-ema-warmup", tuning.average.warms_up, "Let that share rise from 0, for a short run");
  flags.add("--image-layer-decay", tuning.image_layer_decay,
            "Multiplies the rate for each group of layers between a parameter and the image tower's end", {1e-6, 1});
  flags.add_alias(options.task == TaskKind::kClassify ? "--layer-decay" : "--visual-layer-decay",
                  "--image-layer-decay");
  if (options.task != TaskKind::kClassify) add_clip_tuning_flags(flags, tuning);
  add_lora_flags(flags, options.lora);
}

}  // namespace diptych::cli
