#include <ATen/Parallel.h>

#include "api/jobs.h"
#include "base/stopwatch.h"
#include "device/devices.h"
#include "device/transfer.h"
#include "ops/profiler.h"
#include "optim/updater.h"
#include "pretrained/catalogue.h"
#include "pretrained/load.h"
#include "train/contrastive_task.h"

namespace diptych {
namespace {

constexpr int64_t kUsualCaptionTokens = 13;  // The mean of Conceptual Captions, with the start and end tokens.
constexpr double kLeastShareShown = 0.002;

void print_costs(std::ostream& out, const std::vector<ModelDescription>& models) {
  int width = 5;
  for (const ModelDescription& model : models) width = std::max(width, static_cast<int>(model.name.size()));
  out << string_printf("%*s%34s%24s\n", width, "", "Parameters (millions)", "GFLOPs")
      << string_printf("%-*s%10s%8s%8s%8s%8s%8s%8s%6s\n", width, "Model", "Pixels", "all", "image", "text", "all",
                       "image", "text", "Tags");
  for (const ModelDescription& model : models) {
    const ModelCost cost = Clip(model, Runtime()).cost();
    const double image = static_cast<double>(cost.image_parameters) / 1e6;
    const double text = static_cast<double>(cost.text_parameters) / 1e6;
    const Size size = model.config.image_size;
    out << string_printf("%-*s%10s%8.2f%8.2f%8.2f%8.2f%8.2f%8.2f%6zu\n", width, model.name.c_str(),
                         concat(size.width, "x", size.height).c_str(), image + text, image, text,
                         (cost.image_operations + cost.text_operations) / 1e9, cost.image_operations / 1e9,
                         cost.text_operations / 1e9, tags_of(model.name).size());
  }
}

Batch random_batch(const ClipConfig& config, int64_t size, int64_t caption_tokens, c10::Device device) {
  Random random(Draw::kAugmentation, {});
  Batch batch{.image_size = config.image_size, .names = std::vector<std::string>(size)};
  batch.pixels = allocate_pixels(size * batch.image_size.height * batch.image_size.width * 3, device);
  for (uint8_t& value : batch.pixels.bytes) value = random.below(256);
  for (std::vector<int32_t> caption(caption_tokens); batch.tokens.size() < size;) {
    for (int32_t& id : caption) id = 1 + static_cast<int32_t>(random.below(config.text.vocab_size - 1));
    caption.back() = static_cast<int32_t>(config.text.vocab_size - 1);  // The highest id ends a caption.
    batch.tokens.push_back(caption);
  }
  return batch;
}

void print_usage(std::ostream& out, const std::map<std::string, ops::Usage>& by_name, double seconds) {
  std::vector<std::pair<std::string, ops::Usage>> rows(by_name.begin(), by_name.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  ops::Usage whole{.seconds = seconds};
  for (const auto& [name, usage] : rows) {
    whole.calls += usage.calls;
    whole.operations += usage.operations;
  }
  const auto print_row = [&](const std::string& name, const ops::Usage& usage) {
    out << string_printf("%-34s%8ld%10.1f%7.1f%%", name.c_str(), usage.calls, 1e3 * usage.seconds,
                         100 * usage.seconds / seconds);
    if (usage.operations > 0) {
      out << string_printf("%10.3f%10.1f", usage.operations / 1e9, usage.operations / 1e9 / usage.seconds);
    }
    out << '\n';
  };
  out << string_printf("%-34s%8s%10s%8s%10s%10s\n", "Operator", "Calls", "ms", "Share", "GFLOP", "GFLOP/s");
  ops::Usage rest{.calls = whole.calls, .seconds = seconds};
  for (const auto& [name, usage] : rows) {
    if (usage.seconds < kLeastShareShown * seconds && usage.operations == 0) continue;
    print_row(name, usage);
    rest.calls -= usage.calls;
    rest.seconds -= usage.seconds;
  }
  print_row("the rest", rest);
  print_row("the step", whole);
}

}  // namespace

void print_catalogue(std::ostream& out) {
  std::vector<ModelDescription> models;
  for (const std::string& name : catalogue_names()) models.push_back(describe_model({.model = name}));
  print_costs(out, models);
}

void print_model(std::ostream& out, const ModelRequest& request) {
  const ModelDescription model = describe_model(request);
  print_costs(out, {model});
  if (const std::vector<std::string> tags = tags_of(model.name); !tags.empty()) out << "\nTags: " << join(tags) << '\n';
}

void print_profile(std::ostream& out, const InferenceOptions& options) {
  if (options.runtime.precision == Precision::kInt8) fail_usage("--profile times training, which int8 does not do");
  const Runtime runtime = start_runtime(options.runtime);
  const std::unique_ptr<Clip> model = load_clip({.description = describe_model(options.model)}, runtime, /*seed=*/0);
  Parallelism alone(model->store());
  const Evaluator no_evaluation({}, {});
  ContrastiveTask task(*model, alone, no_evaluation);
  Updater updater(model->store(), {});

  const ClipConfig& config = model->config();
  const int64_t tokens = std::min(kUsualCaptionTokens, config.text.context_length);
  const Batch batch = random_batch(config, options.loader.batch_size, tokens, runtime.device);
  const auto step = [&] {
    model->store().clear_grads();
    updater.update(task.forward_backward({&batch, 1}, updater.loss_scale()).loss(), updater.optimizer().lr());
    task.after_update();
  };
  step();  // The first also waits for its memory.
  synchronize(runtime.device);
  const Stopwatch watch;
  const std::map<std::string, ops::Usage> usage = ops::profile(step, runtime.device);
  const double seconds = watch.seconds();
  out << "\nA training step in " << to_name(kPrecisionNames, runtime.precision) << " on "
      << (runtime.device.is_cpu() ? concat(at::get_num_threads(), " threads")
                                  : concat(runtime.device, ", waiting after each operator"))
      << ", with " << batch.size() << " images and captions of " << tokens
      << " tokens: " << string_printf("%.2f samples/s\n\n", static_cast<double>(batch.size()) / seconds);
  print_usage(out, usage, seconds);
}

}  // namespace diptych
