#include "train/train.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/multiples.h"
#include "base/signals.h"
#include "device/devices.h"
#include "dist/launch.h"
#include "dist/shared_file.h"
#include "formats/tensor_file.h"
#include "io/cores.h"
#include "parallel/parallelism.h"
#include "train/batch_size.h"
#include "train/dry_run.h"
#include "train/outputs.h"
#include "train/settings.h"
#include "train/setup.h"
#include "train/trainer.h"

namespace diptych {
namespace {

EpochShape epoch_shape(const Group& group, const TrainOptions& options, Source& source, int64_t loader_version) {
  const int64_t per_step = options.loader.batch_size * options.accum_freq * group.size() / options.parallel.stages;
  const int64_t device_iterations = options.schedule.device_iterations;
  const int64_t per_scheduler_step = per_step * device_iterations;
  const auto over_ranks = [&](int64_t count, const auto& work) { return spread(group, count, work); };
  if (loader_version < 2) source.leave_members_apart();
  const int64_t samples = samples_per_epoch(options.data, source, per_scheduler_step, over_ranks);
  together(group, [&] {
    if (samples >= per_scheduler_step) return;
    fail("the training data has ", counted(samples, "sample"), ", and one step takes ", per_scheduler_step,
         ". Lower --batch-size.");
  });
  if (loader_version >= 2) source.share_among(group.size() / options.parallel.stages, over_ranks);
  const int64_t steps = samples / per_scheduler_step * device_iterations;
  return {.steps = steps,
          .samples_per_step = per_step,
          .ranks = group.size(),
          .samples = samples,
          .steps_in_run =
              options.schedule.steps ? *options.schedule.steps * device_iterations : options.schedule.epochs * steps,
          .device_iterations = device_iterations};
}

// What a run shares with the trials that come before it.
struct Job {
  // Only the first call counts, since it takes the folder's lock and may fetch the remote copy.
  RunFolder& open_folder(const TrainOptions& options) {
    check_same(group, shared_flags(options.params));
    if (!std::exchange(has_folder, true)) run_on_rank0(group, [&] { folder = RunFolder(options.run); });
    return folder;
  }

  Group group;
  RunFolder folder;
  bool has_folder = false;
  std::optional<Mesh> mesh;
};

// One rank's part in a run. Everything that the user named is opened before the run's folder is made, so a mistake
// leaves nothing behind.
class Run {
 public:
  Run(Job& job, TrainOptions options, Report report)
      : group_(job.group),
        mesh_(job.mesh),
        options_(std::move(options)),
        report_(std::move(report)),
        folder_(job.open_folder(options_)) {}

  // The one that the checkpoint records, if it was chosen for the same conditions. Writes nothing.
  int64_t choose_batch_size(const std::vector<int64_t>& sizes, int64_t samples_per_replica) {
    open_inputs();
    const RunSettings& had = resumed_.settings;
    if (had.batch_chosen_for == conditions_of_batch() && std::ranges::count(sizes, had.batch_size) > 0)
      return had.batch_size;
    prepare_training();
    return largest_batch_that_fits(*state_, sizes, samples_per_replica);
  }

  std::string rehearse() {
    open_inputs();
    prepare_training();
    return dry_run(*state_, options_.run, !options_.best_metric.empty());
  }

  void go() {
    if (options_.run.wandb.wanted)
      run_on_rank0(group_, [this] { wandb_ = std::make_unique<Wandb>(options_.run.wandb); });
    open_inputs();
    run_on_rank0(group_, [this] { open_outputs(); });
    together(group_, [this] {
      reporter_ = std::make_unique<Reporter>(folder_, options_.run, options_.task, shape_, wandb_.get());
    });
    try {
      trains() ? train() : options_.classify.linear_probe ? probe() : evaluate();
    } catch (const AgreedError& error) {
      wind_up(group_, error.status());
      throw;
    } catch (const Stopped& stopped) {
      wind_up(group_, stopped.status());
      throw;
    } catch (const std::exception&) {
      wind_up(Group(), 1);
      throw;
    }
    wind_up(group_, 0);
  }

 private:
  bool has_data() const { return setup_->training_data() != nullptr; }
  bool trains() const { return has_data() && !options_.classify.linear_probe; }

  void open_inputs() {
    const std::string path = broadcast_string(group_, folder_.resume_file().path.string());
    std::optional<SharedFile> file;
    if (!path.empty()) checkpoint_ = file.emplace(group_, path).path();
    const std::string earlier_metric = broadcast_string(group_, path.empty() ? "" : metric_of_best());
    Runtime runtime;
    const auto set_up = [&] {
      if (checkpoint_) resumed_ = read_training_state(*checkpoint_);
      keep_tuning(options_, resumed_);
      choices_ = as_resumed({options_.runtime, options_.contrastive, options_.optimizer, options_.schedule}, resumed_,
                            options_.has_training_data());
      runtime = start_runtime(choices_.runtime, group_.local_rank());
      std::optional<ResumedFile> resumed;
      const Verify verify = folder_.resume_file().is_verified ? Verify::kAllButTensors : Verify::kEverything;
      if (checkpoint_) resumed = {*checkpoint_, {verify, /*goes_on_training=*/options_.has_training_data()}};
      setup_ = options_.task == TaskKind::kClassify
                   ? set_up_classification(group_, options_, options_.classify, resumed)
                   : set_up_contrastive(group_, options_, choices_.contrastive, resumed);
      settle_evaluations(options_, setup_->has_validation(), earlier_metric);
      if (trains()) fit_batch_to_data(options_, *setup_->training_data(), group_.size() / options_.parallel.stages);
    };
    together(group_, set_up, Signals::kHeeded);
    connect_devices(group_, runtime.device, options_.launch.backend);
    if (trains()) shape_ = epoch_shape(group_, options_, *setup_->training_data(), resumed_.settings.loader_version);
    if (!mesh_) mesh_.emplace(group_, trains() ? options_.parallel.stages : 1);
    runtime.defers_weights = trains();
    together(group_, [&] { parameters_ = &setup_->load(runtime); }, Signals::kHeeded);
    check_same(group_, concat("an epoch of ", shape_.samples, " samples\nthe model ", setup_->model_settings()));
    if (trains() && setup_->has_weights() && !resumed_.has_optimizer())
      choices_ = for_fine_tuning(choices_, setup_->may_have_random_head() || options_.lora.rank > 0);
    rule_ = update_rule(choices_.optimizer, options_.task, setup_->is_vit_clip());
    params_ = with_choices(options_.params, setup_->model_name(), runtime, rule_, choices_.schedule, group_.size());
    params_["workers"] = std::to_string(setup_->feeding().loader.workers.value_or(0));
    setup_->record_choices(params_);
    if (trains()) run_on_rank0(group_, [this] { identify_data(); });
  }

  // By which the best.pt that is there was chosen. Only rank 0 knows.
  std::string metric_of_best() const {
    if (!folder_.is_kept()) return {};
    return state_in(folder_.checkpoints().best()).value_or(TrainingState()).score.value_or(Score()).measure;
  }

  // Whatever decides the batch that fits, and may change on a resume.
  std::string conditions_of_batch() const {
    const c10::Device device = parameters_->runtime().device;
    const int64_t memory = device.is_cpu() ? 0 : memory_of(device).value_or(DeviceMemory()).total;
    std::string conditions = concat(broadcast_numbers(group_, {memory >> 30})[0], " GiB");
    for (const char* key : {"world_size", "pipeline_stages", "shard_optimizer", "fsdp", "fsdp_no_reshard_after_forward",
                            "fsdp_offload_cpu", "grad_checkpointing", "precision"})
      conditions += concat(", ", key, " ", params_.at(key));
    return conditions;
  }

  void identify_data() {
    fingerprint_ = setup_->training_data()->fingerprint();
    if (checkpoint_) in_context("cannot resume " + resumed_name(), [&] { check_same_data(resumed_, fingerprint_); });
    if (!options_.best_metric.empty()) scored_data_ = setup_->digest_of_data(options_.best_metric);
  }

  // A run that goes on under a new default name is still the same run; one given a name is the run of that name.
  void open_outputs() {
    if (has_data()) check_run_replaces_nothing(options_.run, setup_->weight_files(), checkpoint_);
    folder_.create(default_run_name(params_, options_.loader));
    if (trains()) prepare_step_folders(options_.run.save.step_folder.value_or(""), checkpoint_.has_value());
    folder_.write_params(params_, /*replace=*/has_data());
    const bool continues = !resumed_.run_id.empty() && (options_.run.name.empty() || folder_.resumes_itself());
    run_id_ = continues ? resumed_.run_id : folder_.name();
    if (wandb_) wandb_->start(folder_.name(), run_id_, params_);
    if (group_.size() > 1) log::info("Running on ", group_.size(), " ranks");
    if (const int64_t stages = options_.parallel.stages; stages > 1 && trains())
      log::info(describe_pipeline(stages, options_.accum_freq));
    if (checkpoint_) log::info("=> resuming checkpoint '", resumed_name(), "' (epoch ", resumed_.position.epoch, ")");
  }

  std::string resumed_name() const {
    return S3::is_address(options_.run.resume) || !group_.is_rank0() ? options_.run.resume
                                                                     : folder_.resume_file().path.string();
  }

  void evaluate() {
    if (!setup_->has_weights()) log::warning("Evaluating random weights: there is no --pretrained or --resume");
    run_on_rank0(group_, [this] { folder_.start_uploads(); });
    const Json metrics = setup_->evaluate(resumed_.position.epoch);
    together(group_, [&] {
      reporter_->evaluation(resumed_.position.epoch, metrics);
      if (report_ && group_.is_rank0()) report_(metrics);
    });
  }

  // The model is saved before anything else can go wrong.
  void probe() {
    const Json scores = setup_->fit_head(std::nullopt);
    run_on_rank0(group_, [this] {
      folder_.rewind_to({});
      folder_.start_uploads();
      if (!folder_.is_kept() || options_.run.save.is_off()) return;
      const Value model = make_model_file(folder_.name(), *parameters_, setup_->describe());
      folder_.checkpoints().save_best([&](const fs::path& path) { write_torch_file(path, model); });
    });
    together(group_, [&] { reporter_->evaluation(0, scores); });
    if (!options_.eval.has_pairs()) return;
    const Json metrics = setup_->evaluate(0);
    together(group_, [&] { reporter_->evaluation(0, metrics); });
  }

  void prepare_training() {
    parallelism_ = std::make_unique<Parallelism>(*parameters_, mesh_.value_or(Mesh()), options_.parallel);
    task_ = setup_->make_task(*parallelism_);
    const FeedOptions feed{options_.augment,
                           options_.seed,
                           options_.accum_freq,
                           options_.max_bad_fraction,
                           resumed_.settings.loader_version,
                           group_.size() > 1 && !parameters_->runtime().device.is_cpu()};
    const TrainingData data{*setup_->training_data(), feed, setup_->feeding(), shape_, fingerprint_};
    const RunSettings settings{.loader_version = feed.loader_version,
                               .batch_size = options_.loader.batch_size,
                               .stages = parameters_->mesh().stages.size(),
                               .batch_chosen_for = options_.finds_batch_size ? conditions_of_batch() : "",
                               .tuning = options_.tuning,
                               .lora = setup_->lora()};
    state_ = std::make_unique<RunState>(*task_, data, rule_, choices_.optimizer, choices_.schedule, settings);
    // The state is given up, which unmaps the file.
    const auto restore = [this] { state_->restore(std::exchange(resumed_, {})); };
    together(group_, [&] { checkpoint_ ? in_context("cannot resume " + resumed_name(), restore) : void(); });
  }

  void log_plan() const {
    const Schedule& schedule = state_->schedule;
    const Size image = state_->data.feeding.loader.preprocess.size;
    log::info("Plan: ", counted(ceil_div(shape_.steps_in_run, shape_.steps), "epoch"), " of ", setup_->model_name(),
              " on images of ", image.width, "x", image.height, ", in ", counted(shape_.steps_in_run, "update"), " of ",
              counted(shape_.samples_per_step, "sample"), ", at a rate of ", python_repr(schedule.peak),
              state_->skips_schedule ? "" : concat(" after ", counted(schedule.warmup_steps, "step"), " of warm-up"));
  }

  void train() {
    setup_->fit_head(shape_.samples);
    prepare_training();
    log_plan();
    if (shape_.steps_in_run > shape_.steps && state_->step() < state_->last_step)
      setup_->cache_frozen_parts(state_->settings.loader_version);
    Saver saver(group_, folder_, options_.run, shape_.device_iterations, options_.launch.stall_seconds,
                parameters_->is_divided(),
                [this](bool snapshot) { return state_->checkpoint(folder_.name(), run_id_, snapshot); });
    const Criterion best{options_.best_metric, options_.loader.batch_size, scored_data_};
    const Selection selection(*state_, saver, folder_, best, [this] { return setup_->starting_weights(); });
    Trainer(*state_, saver, folder_, *reporter_, selection).run(options_.run.evaluate_first);
  }

  // After a failure or a signal, that is what the job ends with, whatever happens here.
  void wind_up(const Group& group, int status) {
    run_on_rank0(group, [&] {
      // Deferred where memory has run out, and there is none for a thread.
      std::future<void> uploads =
          std::async(std::launch::async | std::launch::deferred, [this] { folder_.finish_uploads(); });
      if (wandb_) wandb_->finish(status);
      try {
        uploads.get();
      } catch (const Error& error) {
        if (status == 0) throw;
        log::warning("The remote copy is behind: ", error.what());
      }
    });
  }

  Group group_;
  std::optional<Mesh>& mesh_;
  TrainOptions options_;  // It is settled by `open_inputs`.
  Report report_;
  RunFolder& folder_;
  std::unique_ptr<Wandb> wandb_;
  std::optional<fs::path> checkpoint_;
  TrainingState resumed_;
  std::unique_ptr<Setup> setup_;
  EpochShape shape_;
  Fingerprint fingerprint_;  // Of the training data. Only rank 0 knows this and the next.
  int64_t scored_data_ = 0;
  ParameterStore* parameters_ = nullptr;
  Choices choices_;
  UpdateRule rule_;
  Params params_;
  std::string run_id_;
  std::unique_ptr<Reporter> reporter_;
  std::unique_ptr<Parallelism> parallelism_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<RunState> state_;  // Outlives `wind_up`: a loader that is hung cannot be ended.
};

// Graphcore's flags change the number of replicas, and so may change the global batch of a run that began without them.
void keep_replicas_of_resumed_run(Job& job, TrainOptions& options) {
  if (options.run.resume.empty() || (!options.classify.ipus_per_replica && options.parallel.blocks_per_stage.empty()))
    return;
  bool had_no_pipeline = false;
  const RunFolder& folder = job.open_folder(options);
  run_on_rank0(job.group, [&] {
    const std::optional<TrainingState> state = state_in(folder.resume_file().path);
    had_no_pipeline = state && state->has_optimizer() && state->settings.stages < 2;
  });
  if (!all_reduce_or(job.group, had_no_pipeline) || options.parallel.stages > 1) return;
  options.classify.ipus_per_replica.reset();
  options.parallel.blocks_per_stage.clear();
  options.remarks.emplace_back("The run had no pipeline, and goes on without. --pipeline-stages gives it one.");
}

// A trial of the same job decides, with as many micro-batches as a step ever holds at once.
TrainOptions with_batch_size(Job& job, TrainOptions options) {
  const Group& group = job.group;
  std::vector<int64_t> sizes;
  TrainOptions trial = options;
  int64_t replicas = 0;
  together(group, [&] {
    const log::Quiet quiet;
    settle_stages(trial, group.size());
    replicas = group.size() / trial.parallel.stages;
    sizes = possible_batch_sizes(trial, replicas);
    trial.loader.batch_size = sizes[0];
    trial.accum_freq = std::max<int64_t>(2, trial.parallel.stages);
    trial.optimizer.global_batch.reset();
    trial = settled_options(trial, group.size());
    if (!trial.has_training_data()) fail_usage("--batch-size auto is for training. Give a number.");
  });
  const int64_t own = options.optimizer.global_batch.value_or(0) / replicas;
  Run run(job, trial, nullptr);
  const log::Quiet quiet;
  options.loader.batch_size = sizes.size() == 1 ? sizes[0] : run.choose_batch_size(sizes, own);
  options.params["batch_size"] = std::to_string(options.loader.batch_size);
  options.remarks.push_back(concat("--batch-size auto takes ", options.loader.batch_size, ", with --accum-freq ",
                                   own / options.loader.batch_size));
  return options;
}

}  // namespace

void train(const TrainOptions& options, const Report& report) {
  handle_stop_signals();
  run_on_ranks(options.launch, [&](const Group& group) {
    memory_advice() = ways_to_save_memory(options, group.size());
    TrainOptions settled = options;
    Job job{group};
    keep_replicas_of_resumed_run(job, settled);
    if (options.finds_batch_size) settled = with_batch_size(job, settled);
    for (const std::string& remark : settled.remarks) log::info(remark);
    together(group, [&] { settled = settled_options(settled, group.size()); }, Signals::kHeeded);
    set_own_cores(own_cores() * settled.parallel.stages);  // Only the first stage decodes.
    Run run(job, std::move(settled), report);
    if (!options.run.is_dry_run) return run.go();
    const std::string findings = run.rehearse();
    if (group.is_rank0()) std::cout << findings << std::flush;
  });
}

}  // namespace diptych
