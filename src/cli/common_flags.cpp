#include "cli/common_flags.h"

#include "io/text_file.h"
#include "pretrained/catalogue.h"

namespace diptych::cli {
namespace {

constexpr Bounds kThreads{1, 4096};
constexpr Bounds kSide{1, 16384};

char parse_separator(const std::string& word) {
  if (word == "\\t") return '\t';
  if (word.size() != 1) fail("'", word, "' is not one character");
  return word[0];
}

Strings keys_in(const std::string& word) {
  Strings keys;
  if (word == "None") return keys;
  for (const std::string_view key : split(word, ";")) keys.emplace_back(trim(key));
  std::erase(keys, "");
  return keys;
}

void add_keys_flag(Flags& flags, const char* name, Strings& endings, const char* help) {
  const auto set = [&endings](const Words& words) {
    endings = keys_in(words[0]);
    for (std::string& ending : endings) ending = ascii_lower(ending.substr(ending.starts_with('.') ? 1 : 0));
  };
  flags.add_custom(name, Flags::Arity::kOne, set, show(join(endings, ";")), help);
}

void add_caption_flag(Flags& flags, TableOptions& table) {
  const auto set = [&table](const Words& words) {
    table.caption_column = words[0];
    table.names_caption_column = true;
  };
  flags.add_custom("--csv-caption-key", Flags::Arity::kOne, set, table.caption_column, "The column of captions");
  add_keys_flag(flags, "--text-key", table.members.texts,
                "The ending of a shard's captions, or several, as in 'txt;caption'");
  flags.add_custom(
      "--json-text-key", Flags::Arity::kOne,
      [&table](const Words& words) { table.members.json_texts = keys_in(words[0]); }, "None",
      "In the place of that, the key of the caption in a sample's .json; of 'a;b', the first that has one");
}

}  // namespace

void add_name_flag(Flags& flags, const char* flag, std::string& name, const char* help) {
  const auto set = [&name](const Words& words) { name = words[0] == "None" ? "" : words[0]; };
  flags.add_custom(flag, Flags::Arity::kOne, set, "None", help);
}

void add_model_name_flags(Flags& flags, ModelRequest& model) {
  flags.section("Model");
  flags.add("--model", model.model,
            "A name such as ViT-B-32 or resnet50, a config .json, local-dir:PATH or hf-hub:REPO");
  flags.offer([](auto /*arguments*/) { return catalogue_names(); });
  flags.add_custom(
      "--pretrained", Flags::Arity::kOne, [&model](const Words& words) { model.pretrained = words[0]; }, "",
      "A tag, a weights file or a folder; enough alone for a diptych checkpoint");
  flags.offer([](auto arguments) { return tags_of(peek(arguments, "--model", 5).value_or("")); });
  flags.add("--lora-base", model.lora_base, "The weights that a LoRA checkpoint was trained on, if they have moved");
  add_name_flag(flags, "--language", model.language, "That of the texts, for NLLB: a code such as fra_Latn");
  flags.add("--cache-dir", model.cache_dir, "Where downloads are kept, in place of the Hugging Face cache");
}

void add_model_change_flags(Flags& flags, ModelRequest& model) {
  flags.section("Model");
  flags.add_switch("--force-quick-gelu", model.force_quick_gelu, "Use QuickGELU whatever the model and weights say");

  flags.section("Images");
  flags.add_list("--image-mean", model.image_mean, "Replaces the model's mean");
  flags.add_list("--image-std", model.image_std, "Replaces the model's standard deviation");
  flags.add_choice("--image-interpolation", model.interpolation, kInterpolationNames, "Replaces the model's filter");
  flags.add_choice("--image-resize-mode", model.resize_mode, kResizeModeNames,
                   "Replaces the model's evaluation resize");
}

void add_image_size_flag(Flags& flags, ModelRequest& model, Flags::Arity arity) {
  const auto set = [&model](const Words& words) {
    if (words == Words{"None"}) return;
    if (words.size() > 2) fail("give one side, or the height and the width");
    int64_t height = 0, width = 0;
    parse_word(words.front(), kSide, height);
    parse_word(words.back(), kSide, width);
    model.image_size = {.width = static_cast<int>(width), .height = static_cast<int>(height)};
  };
  flags.section("Images");
  flags.add_custom("--force-image-size", arity, set, "None",
                   "Replaces the model's size in pixels, and resizes its positions");
}

void add_size_flags(Flags& flags, ModelRequest& model) {
  add_image_size_flag(flags, model);
  flags.section("Model");
  flags.add("--force-context-length", model.context_length, "Replaces the model's, and resizes its positions",
            {2, kSide.most});
}

void add_model_flags(Flags& flags, ModelRequest& model, RuntimeOptions& runtime, LoaderOptions& loader) {
  add_model_name_flags(flags, model);
  add_model_change_flags(flags, model);
  flags.add_custom(
      "--raw-pixels", Flags::Arity::kNone, [&loader](const Words& /*none*/) { loader.pixel_mode = PixelMode::kRaw; },
      "False", "Ignore EXIF orientation and transparency, and crop with Pillow's exact pixels, as open_clip does");

  add_runtime_flags(flags, runtime, loader);
  flags.add("--workers", loader.workers,
            "Threads that decode images; by default 4, or on an accelerator one for each of the rank's cores. Results "
            "do not depend on it",
            {0, kThreads.most});
}

void add_runtime_flags(Flags& flags, RuntimeOptions& runtime, LoaderOptions& loader) {
  flags.section("Execution");
  flags.add("--device", runtime.device,
            "cpu, cuda[:N], npu[:N] or another of PyTorch's; by default the best one present");
  flags.add_choice(
      "--precision", runtime.precision, kPrecisionNames,
      "auto is amp_bf16 where the device has units for it, and else fp32 on a CPU or amp on an accelerator. "
      "By default fp32 on a CPU, and auto on an accelerator");
  flags.add("--batch-size", loader.batch_size, "Samples in a batch", {1, 1 << 24});
  flags.add("--threads", runtime.threads, "Threads that compute; by default one for each of the rank's cores",
            kThreads);
}

void add_rank_flags(Flags& flags, LaunchOptions& launch) {
  flags.section("Ranks");
  flags.add("--nproc", launch.nproc, "Ranks to start on this machine; srun, mpirun and torchrun need no flag",
            kThreads);
  flags.add("--dist-url", launch.url, "The ranks' rendezvous, if not from their environment: tcp://HOST:PORT");
  flags.add("--stall-timeout", launch.stall_seconds, "Seconds to wait for a rank or for data before ending the job",
            {1, 1e6});
}

void add_launch_flags(Flags& flags, LaunchOptions& launch, RuntimeOptions& runtime) {
  add_rank_flags(flags, launch);
  add_name_flag(flags, "--dist-backend", launch.backend,
                "gloo, nccl, hccl or another of PyTorch's; by default the device's own");
  flags.add_switch("--no-set-device-rank", runtime.ignores_local_rank,
                   "Take --device as it is, whatever the local rank");
}

void add_table_flags(Flags& flags, TableOptions& table) {
  flags.add_custom(
      "--csv-separator", Flags::Arity::kOne,
      [&table](const Words& words) { table.separator = parse_separator(words[0]); }, "None",
      "A table's separator; detected by default");
  flags.add("--csv-img-key", table.image_column, "The column of images or of their paths");
  add_name_flag(flags, "--image-folder", table.image_folder, "Where a table's relative paths start");
  add_keys_flag(flags, "--image-key", table.members.images,
                "The ending of a shard's images, or several, as in 'jpg;png'; by default any image's");
  const auto set_encoding = [&table](const Words& words) {
    if (words[0] != "None") check_encoding(table.encoding = words[0]);
  };
  flags.add_custom("--encoding", Flags::Arity::kOne, set_encoding, "None",
                   "Of tables, lists and caption files with no byte-order mark, such as cp1252; by default UTF-8");
}

void add_texts_flags(Flags& flags, std::string& texts, TableOptions& table) {
  flags.add("--texts", texts, "A file with one text a line, or a table of captions; - is standard input");
  add_table_flags(flags, table);
  add_caption_flag(flags, table);
}

void add_validation_flags(Flags& flags, PairsSpec& data) {
  data.purpose = Purpose::kValidation;
  flags.add("--val-data", data.address, "A table, shards, a folder or an hf-hub: data set to validate on");
  flags.add("--val-num-samples", data.num_samples, "Their number, for showing progress", kPositiveCount);
  flags.add("--data-retries", data.shards.reading.retries, "Of a pipe: command or a server that fails", {1, 1000});
  flags.add_choice("--dataset-type", data.type, kDatasetTypeNames, "What the data is");
  add_table_flags(flags, data.table);
}

void add_eval_flags(Flags& flags, EvalSets& sets) {
  flags.add("--imagenet-val", sets.imagenet_val, "ImageNet's class folders, or some of them");
  flags.add("--imagenet-v2", sets.imagenet_v2, "ImageNetV2's class folders");
  add_validation_flags(flags, sets.pairs);
  add_caption_flag(flags, sets.pairs.table);
  flags.add_custom(
      "--json-text-key-probs", Flags::Arity::kOneOrMore,
      [&weights = sets.pairs.table.members.json_weights](const Words& words) {
        weights.clear();
        if (words == Words{"None"}) return;
        for (const std::string& word : words) parse_word(word, kNotNegative, weights.emplace_back());
      },
      "None", "A weight for each of those keys, by which training draws a sample's caption");
}

void add_source_flags(Flags& flags, CollectionOptions& options) {
  flags.section("Data");
  flags.add("SRC", options.address, "A table, shards, a folder or an hf-hub: data set");
  add_table_flags(flags, options.table);
}

void add_collection_flags(Flags& flags, CollectionOptions& options) {
  add_source_flags(flags, options);
  add_caption_flag(flags, options.table);
  flags.add_custom(
      "--csv-label-key", Flags::Arity::kOne,
      [&options](const Words& words) {
        options.table.label_column = words[0];
        options.has_labels = true;
      },
      "None", "The column of labels, for a table that has them in the place of captions");
}

void add_workers_flag(Flags& flags, CollectionOptions& options) {
  flags.add("--workers", options.workers, "Threads that decode images", kThreads);
}

void add_label_flag(Flags& flags, TableOptions& table) {
  flags.add("--csv-label-key", table.label_column, "The column of labels");
}

void add_crop_flag(Flags& flags, ClassifierChanges& changes) {
  flags.section("Images");
  flags.add("--crop-pct", changes.crop_fraction, "The share of each side that a classifier is validated on", {0.1, 1});
}

}  // namespace diptych::cli
