#include "api/jobs.h"
#include "cli/commands.h"
#include "cli/common_flags.h"

namespace diptych::cli {

void run_export(std::span<const std::string> arguments) {
  ExportOptions options;
  std::string output;
  Flags flags("export",
              "Writes a CLIP model or a classifier as a folder for open_clip, Transformers, timm or an ONNX runtime.",
              "diptych export --pretrained logs/tuned/best.pt --blend 0.5 --output tuned");
  flags.section("Output");
  flags.add("--output", output, "A new or an empty folder");
  flags.add_choice("--format", options.format, kExportFormatNames,
                   "By default open_clip; for a classifier, transformers if it is a plain ViT and else timm. peft "
                   "keeps LoRA adapters apart");
  flags.add("--blend", options.blend, "Mix this share of the weights with those that their run started from", {0, 1});
  flags.add("--start", options.start,
            "Those weights, as a tag, a file, a folder or hf-hub:REPO; a checkpoint knows them");
  add_model_name_flags(flags, options.model);
  add_model_change_flags(flags, options.model);
  add_size_flags(flags, options.model);
  if (!flags.parse(arguments)) return;

  if (output.empty()) fail_usage("give --output");
  if (!options.start.empty() && !options.blend) fail_usage("--start needs --blend");
  options.output = output;
  export_model(options);
}

}  // namespace diptych::cli
