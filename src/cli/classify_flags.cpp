#include "cli/common_flags.h"
#include "cli/train_flags.h"

namespace diptych::cli {
namespace {

constexpr Bounds kRate{0, 0.999};
constexpr Bounds kSteps{1, 1e12};
constexpr Bounds kSamples{1, 1 << 24};

// Only generated data needs saying: the layout of a folder tells the rest.
constexpr Names<DatasetType, 4> kDatasetNames{{{"imagenet1k", DatasetType::kAuto},
                                               {"imagenet", DatasetType::kAuto},
                                               {"cifar10", DatasetType::kAuto},
                                               {"generated", DatasetType::kSynthetic}}};

void add_head_flags(Flags& flags, ClassifyOptions& classify) {
  flags.section("Model");
  flags.add("--num-classes", classify.classes, "The size of the head; by default the model's own, or the data's",
            {1, 1 << 20});
  flags.add("--classnames", classify.class_names, "A file with one class name a line, in the order of their numbers");
  flags.add("--pre-logits", classify.model.pre_logits, "The width of a tanh layer before a ViT's head; 0 is none",
            {0, 1 << 20});
  flags.add_choice("--weight-init", classify.model.init, kWeightInitNames, "How a ViT's new weights are drawn");
  flags.add_alias("--pretrained-checkpoint", "--pretrained");
  add_crop_flag(flags, classify.model);
}

void add_probe_flags(Flags& flags, ClassifyOptions& classify) {
  flags.section("Linear probe");
  flags.add_boolean("--linear-probe", classify.linear_probe,
                    "Embed each picture once, fit a new head by cross-validation, and write it as best.pt");
  flags.add_choice("--head-init", classify.head_init, kHeadInitNames,
                   "What a new head starts from; by default such a probe for CLIP's weights, and else random");
  flags.add("--templates", classify.templates, "A file with one prompt a line for the probe, {} for the class's name");
}

void add_dataset_flags(Flags& flags, TrainOptions& options) {
  flags.section("Data");
  add_label_flag(flags, options.eval.pairs.table);
  flags.add_choice("--dataset", options.eval.pairs.type, kDatasetNames, "The data at --dataset-path, or random images");
  flags.add("--dataset-path", options.classify.dataset_path,
            "A folder with train and validation in it, or with CIFAR-10");
  flags.add("--iterations", options.classify.generated_steps, "Steps in an epoch of generated data", {1, 1e6});
  flags.make_rivals("--dataset-path", "--train-data");
  flags.make_rivals("--dataset", "--dataset-type");
  flags.add_alias("--dataloader-workers", "--workers");
}

void add_regularisation_flags(Flags& flags, ClassifyOptions& classify) {
  flags.section("Regularisation");
  flags.add("--label-smoothing", classify.label_smoothing, "The share of a target that is spread over all classes",
            kRate);
  flags.add_boolean("--mixup", classify.mixup, "Blend each sample with another");
  flags.add("--mixup-alpha", classify.mixup_alpha, "The blend is drawn from Beta(alpha, alpha)", {1e-3, 1e3});
  flags.add("--mixup-group", classify.mixup_group, "Samples are paired within groups of this many", {2, kSamples.most});
  flags.add("--dropout", classify.drop.hidden,
            "Of a ViT's embeddings and branches, or of a convolutional network's features", kRate);
  flags.add("--activation-dropout", classify.drop.activation, "After a ViT's GELU", kRate);
  flags.add("--attention-dropout", classify.drop.attention, "Of the attention's weights", kRate);
  flags.add("--drop-path", classify.drop.path, "Of the last block's branches; it rises from 0 with depth", kRate);
}

void add_update_flags(Flags& flags, TrainOptions& options) {
  OptimizerOptions& optimizer = options.optimizer;
  flags.section("Optimizer");
  flags.add_boolean("--enable-rts", options.parallel.shards_optimizer, "The same as --shard-optimizer");
  flags.add_boolean("--optimizer-state-offchip", optimizer.moments_on_host, "Keep the moments in host memory");
  flags.make_rivals("--enable-rts", "--shard-optimizer");
  flags.add_alias("--gradient-accumulation", "--accum-freq");

  flags.section("Sharing a model among ranks");
  flags.add("--ipus-per-replica", options.classify.ipus_per_replica, "--pipeline-stages, unless there is one rank",
            {1, 1024});
  flags.add_custom(
      "--layers-per-ipu", Flags::Arity::kOneOrMore,
      [&blocks = options.parallel.blocks_per_stage](const Words& words) {
        blocks.clear();
        if (words == Words{"None"}) return;
        for (const std::string& word : words) parse_word(word, {1, 1e6}, blocks.emplace_back());
      },
      "None", "The blocks of each stage; by default as even as can be");

  flags.section("Schedule");
  flags.add("--training-steps", options.schedule.steps, "Steps in the whole run, in the place of --epochs", kSteps);
  flags.add("--device-iterations", options.schedule.device_iterations, "Updates in a step, which share its rate",
            {1, 1024});
  flags.make_rivals("--training-steps", "--epochs");
}

void add_output_flags(Flags& flags, RunOptions& run) {
  flags.section("Logs and checkpoints");
  flags.add("--checkpoint-output-dir", run.save.step_folder,
            "Also save to step_N there; if empty, save nothing at all");
  flags.add("--checkpoint-steps", run.save.step_interval, "Steps between those saves; the last step is always saved",
            kNotNegative);
  flags.add_boolean("--wandb", run.wandb.wanted, "Report to Weights & Biases");
  flags.add("--wandb-run-name", run.wandb.run_name, "The run's name there; by default --name");
}

}  // namespace

void add_classify_flags(Flags& flags, TrainOptions& options) {
  add_head_flags(flags, options.classify);
  add_image_size_flag(flags, options.model, Flags::Arity::kOne);
  add_probe_flags(flags, options.classify);
  add_dataset_flags(flags, options);
  add_regularisation_flags(flags, options.classify);
  add_update_flags(flags, options);
  add_output_flags(flags, options.run);
  add_ipu_flags(flags, options.remarks);
}

}  // namespace diptych::cli
