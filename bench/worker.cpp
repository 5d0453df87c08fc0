// diptych's side of the benchmark. It does a job that prepare.py has written and saves the result for check.py. If the
// job says how many `items` it is, it then repeats it for as long as it is let run, with a line each time.
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/add.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/scalar_tensor.h>

#include <atomic>
#include <fstream>
#include <iostream>

#include "base/stopwatch.h"
#include "data/datasets.h"
#include "device/devices.h"
#include "device/matrix_units.h"
#include "device/transfer.h"
#include "eval/zero_shot.h"
#include "formats/tensor_file.h"
#include "image/policy.h"
#include "kernels/levels.h"
#include "losses/contrastive.h"
#include "ops/profiler.h"
#include "ops/to_patches.h"
#include "optim/updater.h"
#include "peak.h"
#include "pretrained/load.h"
#include "train/contrastive_task.h"

namespace diptych::bench {
namespace {

// A job's set-up gives its work, which alone is timed.
using Work = std::function<at::Tensor()>;

std::shared_ptr<Clip> model_of(const Json& job) {
  const Runtime runtime =
      start_runtime({job.value("device", "cpu"), from_name(kPrecisionNames, job.value("precision", "fp32"))});
  return load_clip(resolve_model({.model = job.at("model"), .pretrained = job.at("weights")}), runtime);
}

std::vector<at::Tensor> inputs_of(const Json& job) {
  const Value file = read_tensor_file(job.at("inputs").get<std::string>());
  std::vector<at::Tensor> tensors;
  for (const Value& item : file.as<Value::List>().items) tensors.push_back(to_tensor(item.as<HostTensor>()).clone());
  return tensors;
}

Work embed_images(const Json& job) {
  return [model = model_of(job), job] {
    const auto sources = open_images(job.at("files"), {});
    Loader loader(*sources.at(0), model->feeding({.batch_size = job.at("batch_size"), .pixel_mode = PixelMode::kRaw}));
    std::vector<at::Tensor> rows;
    while (const std::optional<Batch> batch = loader.next()) rows.push_back(model->encode_images(*batch));
    return at::cat(rows).cpu();
  };
}

Work embed_texts(const Json& job) {
  return [model = model_of(job), texts = job.at("texts").get<std::vector<std::string>>(),
          size = job.at("batch_size").get<size_t>()] {
    std::vector<at::Tensor> rows;
    for (size_t first = 0; first < texts.size(); first += size) {
      const std::span batch = std::span(texts).subspan(first, std::min(size, texts.size() - first));
      rows.push_back(model->encode_texts(model->tokenizer().encode(batch)));
    }
    return at::cat(rows);
  };
}

Work classifier(const Json& job) {
  return [model = model_of(job), prompts = Prompts{job.at("names"), job.at("templates")}] {
    return build_classifier(*model, prompts).cpu();
  };
}

Batch first_batch(const Clip& model, const Json& job) {
  const std::unique_ptr<Source> pairs = open_pairs({.address = job.at("table")});
  const LoaderOptions options{.batch_size = job.at("batch_size"), .pixel_mode = PixelMode::kRaw};
  return Loader(*pairs, model.feeding(options)).next().value_or(Batch());
}

// The batches of a job's steps. The first run, which is compared with the peer's, repeats one batch. So do the others,
// unless the job has shards, whose order and crops are random.
class StepBatches {
 public:
  StepBatches(const Clip& model, const Json& job) : batch_(first_batch(model, job)), repeats_left_(job.at("repeats")) {
    if (!job.contains("shards")) return;
    shards_ = open_pairs({.address = job.at("shards")});
    loader_.emplace(*shards_, model.feeding({.batch_size = batch_.size()}), EpochPlan{.batches = INT32_MAX});
  }

  const Batch& next() {
    if (loader_ && repeats_left_-- <= 0) batch_ = loader_->next().value_or(Batch());
    return batch_;
  }

 private:
  Batch batch_;
  int64_t repeats_left_;
  std::unique_ptr<Source> shards_;
  std::optional<Loader> loader_;
};

// These two end on the host, and so wait for the device.
Work train_steps(const Json& job) {
  const std::shared_ptr<Clip> model = model_of(job);
  const auto alone = std::make_shared<Parallelism>(model->store());
  const auto updater = std::make_shared<Updater>(model->store(), UpdateRule{.eps = 1e-6});
  return [model, alone, updater, job, batches = std::make_shared<StepBatches>(*model, job)] {
    const at::AutoGradMode gradients(true);
    const Evaluator no_evaluation({}, {});
    ContrastiveTask task(*model, *alone, no_evaluation);
    std::vector<at::Tensor> losses(job.at("repeats").get<size_t>());
    for (at::Tensor& loss : losses) {
      model->store().clear_grads();
      loss = task.forward_backward({&batches->next(), 1}, updater->loss_scale()).loss().view(1);
      updater->update(loss[0], job.at("lr"));
      task.after_update();
    }
    for (const Updater::Outcome outcome : updater->take_outcomes()) {
      if (outcome != Updater::Outcome::kTaken) fail("an update was skipped");
    }
    return at::cat(losses).cpu();
  };
}

Work embed_batch(const Json& job) {
  const std::shared_ptr<Clip> model = model_of(job);
  return [model, repeats = job.at("repeats").get<int>(), batch = first_batch(*model, job)] {
    at::Tensor rows;
    for (int i = 0; i < repeats; ++i) rows = model->encode_images(batch).cpu();
    return rows;
  };
}

// For counting the operations of a step. The steps that are timed are the program's.
Work forward_backward(const Json& job) {
  const std::shared_ptr<Clip> model = model_of(job);
  if (job.at("lock_image") == true) model->freeze({.image = 0});
  const auto alone = std::make_shared<Parallelism>(model->store());
  return [model, alone, batch = first_batch(*model, job)] {
    const at::AutoGradMode gradients(true);
    const Evaluator no_evaluation({}, {});
    return ContrastiveTask(*model, *alone, no_evaluation).forward_backward({&batch, 1}, at::scalar_tensor(1)).loss();
  };
}

// Its policy turns its colour jitter off.
AugmentConfig timm_recipe() {
  return {.scale = {0.08, 1},
          .use_model_interpolation = true,
          .flip_prob = 0.5,
          .policy = std::make_shared<Policy>("rand-m9-mstd0.5-inc1"),
          .erase_prob = 0.25};
}

// Normalises too, as the peer's loader does. Gives the mean of each image.
Work load(const Json& job) {
  return [job] {
    const std::unique_ptr<Source> pairs = open_pairs({.address = job.at(job.contains("shards") ? "shards" : "table")});
    const bool trains = job.at("training");
    const LoaderOptions options{.batch_size = job.at("batch_size"),
                                .workers = job.value("workers", 1),
                                .pixel_mode = trains ? PixelMode::kAsSeen : PixelMode::kRaw};
    const EpochPlan plan{.augment = job.contains("timm") ? timm_recipe() : AugmentConfig(),
                         .batches = job.at("items").get<int64_t>() / options.batch_size};
    Loader loader(*pairs, options, trains ? std::optional(plan) : std::nullopt);
    std::vector<at::Tensor> means;
    while (const std::optional<Batch> batch = loader.next()) {
      const at::Tensor pixels = images_on(*batch, c10::kCPU);
      const at::Tensor patches =
          ops::to_patches(pixels, 32, options.preprocess.mean, options.preprocess.std, at::kFloat);
      means.push_back(patches.view({batch->size(), -1}).mean(1));
    }
    return at::cat(means);
  };
}

// For the peer to have as many.
Work count_workers(const Json& job) {
  return [job] { return at::scalar_tensor(default_workers(job.at("device") != "cpu")); };
}

Work tokenize(const Json& job) {
  return [texts = job.at("texts").get<std::vector<std::string>>()] {
    return to_device(Tokenizer().encode(texts).ids, c10::kCPU);
  };
}

// The plain form is ATen's add, layer_norm, its backward, and another add. Gives the last rows of the results.
Work add_layer_norm(const Json& job) {
  return [in = inputs_of(job), fused = job.at("fused").get<bool>(), repeats = job.at("repeats").get<int>()] {
    const at::Tensor &x = in[0], &branch = in[1], &dy = in[2], &dsum = in[3], &gamma = in[4], &beta = in[5];
    at::Tensor last;
    for (int i = 0; i < repeats; ++i) {
      ops::Normalized n;
      ops::NormGradients g;
      if (fused) {
        n = ops::add_layer_norm(x, branch, gamma, beta, 1e-5, at::kFloat);
        g = ops::add_layer_norm_backward(dy, dsum, n, gamma);
      } else {
        std::tie(n.sum, n.y, n.mean, n.rstd) = ops::plain::add_layer_norm(x, branch, gamma, beta, 1e-5, at::kFloat);
        std::tie(g.dx, g.dgamma, g.dbeta) = ops::plain::add_layer_norm_backward(dy, dsum, n.sum, n.mean, n.rstd, gamma);
      }
      last = at::cat({n.y[-1], g.dx[-1], g.dgamma.div(x.size(0)), g.dbeta.div(x.size(0))});
    }
    return last;
  };
}

Work loss(const Json& job) {
  return [in = inputs_of(job)] {
    const ContrastiveLoss loss({in[0], in[1], in[2]});
    const PairGradients grads = loss.gradients(at::scalar_tensor(in[0].size(0)));
    return at::cat({loss.value().view(1), grads.images[-1], grads.texts[-1]});
  };
}

// These give the work that they did: operations, or bytes read and written.
Work on_every_thread(const std::function<double()>& work) {
  return [work] {
    std::atomic<double> total = 0;
    at::parallel_for(0, at::get_num_threads(), 1, [&](int64_t, int64_t) { total += work(); });
    return at::scalar_tensor(total.load());
  };
}

Work fma_peak(const Json& /*job*/) { return on_every_thread(saturate_fma_units); }

// One tile again and again, with factors that fill 32 KB each. They are random, since units are faster on zeros.
template <class T, class Sum>
Work tile_peak(void (*multiply)(const kernels::TileOf<T, Sum>&), at::ScalarType type) {
  return on_every_thread([=] {
    constexpr int64_t kSide = kernels::kTileSide, kDepth = 8 * kernels::kDepthStep<T>, kRepeats = 20'000;
    const at::Tensor factors = at::randint(kernels::kLargestLevel, {2, kSide * kDepth}, at::kFloat).to(type);
    const at::Tensor sums = factors.new_empty({kSide, kSide}, c10::CppTypeToScalarType<Sum>::value);
    const auto* a = static_cast<const T*>(factors.const_data_ptr());
    for (int64_t i = 0; i < kRepeats; ++i) {
      multiply({kSide, kDepth, kSide, {a, kDepth}, a + kSide * kDepth, false, {sums.data_ptr<Sum>(), kSide}, a});
    }
    tile_kernels().release();
    return 2.0 * kRepeats * kSide * kSide * kDepth;
  });
}

Work bf16_peak(const Json& /*job*/) { return tile_peak(tile_kernels().bf16, at::kBFloat16); }
Work int8_peak(const Json& /*job*/) { return tile_peak(tile_kernels().integers, at::kChar); }

Work memory_peak(const Json& /*job*/) {
  constexpr int kRepeats = 8;
  return [rows = at::ones({3, 1 << 26}).unbind()]() mutable {
    for (int i = 0; i < kRepeats; ++i) at::add_out(rows[2], rows[0], rows[1]);
    return at::scalar_tensor(3.0 * kRepeats * static_cast<double>(rows[0].nbytes()));
  };
}

Work prepare(const Json& job) {
  const std::map<std::string, Work (*)(const Json&)> tasks{{"embed_images", embed_images},
                                                           {"embed_texts", embed_texts},
                                                           {"classifier", classifier},
                                                           {"train_steps", train_steps},
                                                           {"embed_batch", embed_batch},
                                                           {"forward_backward", forward_backward},
                                                           {"load", load},
                                                           {"count_workers", count_workers},
                                                           {"tokenize", tokenize},
                                                           {"add_layer_norm", add_layer_norm},
                                                           {"loss", loss},
                                                           {"fma_peak", fma_peak},
                                                           {"bf16_peak", bf16_peak},
                                                           {"int8_peak", int8_peak},
                                                           {"memory_peak", memory_peak}};
  return tasks.at(job.at("task"))(job);
}

// In bytes.
double memory(const std::string& field) {
  const std::string status = concat(std::ifstream("/proc/self/status").rdbuf());
  return 1024 * std::stod(status.substr(status.find(field + ':') + field.size() + 1));
}

void save_result(const Json& job, const Work& work, const std::string& path) {
  double before = 0;
  if (job.contains("memory")) {
    before = memory("VmRSS");
    File("/proc/self/clear_refs", File::Mode::kOverwrite).write("5");  // Starts the peak afresh.
  }
  at::Tensor result;
  double operations = 0;
  for (const auto& [name, usage] : ops::profile([&] { result = work(); })) operations += usage.operations;
  const double added = job.contains("memory") ? memory("VmHWM") - before : 0;
  write_torch_file(path, Value::Dict{{"result", to_host(result)}, {"operations", operations}, {"memory", added}});
}

void serve(const Json& job, const std::string& result_path) {
  const Work work = prepare(job);
  save_result(job, work, result_path);
  while (job.contains("items") && std::cout << "items: " << job["items"] << '\n' << std::flush) work();
}

void gauge(const std::string& task) {
  const Work work = prepare({{"task", task}});
  const char* unit = task == "memory_peak" ? " GB\n" : " GFLOP\n";
  while (std::cout) std::cout << concat("work: ", work().item<double>() / 1e9, unit) << std::flush;
}

}  // namespace
}  // namespace diptych::bench

int main(int argc, char** argv) try {
  using namespace diptych;
  if (argc != 2 && argc != 3) fail("usage: bench_worker JOB RESULT | fma_peak | bf16_peak | int8_peak | memory_peak");
  keep_freed_memory();
  const at::NoGradGuard no_grad;
  argc == 2 ? bench::gauge(argv[1]) : bench::serve(parse_json(read_file(argv[1])), argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
