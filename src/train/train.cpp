#include "train/train.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/signals.h"
#include "dist/launch.h"
#include "dist/shared_file.h"
#include "train/outputs.h"
#include "train/settings.h"
#include "train/setup.h"
#include "train/trainer.h"

namespace diptych {
namespace {

EpochShape epoch_shape(const Group& group, const TrainOptions& options, Source& source, int64_t loader_version) {
  const int64_t per_step = options.loader.batch_size * options.accum_freq * group.size();
  const int64_t device_iterations = options.schedule.device_iterations;
  const int64_t per_scheduler_step = per_step * device_iterations;
  const auto over_ranks = [&](int64_t count, const auto& work) { return spread(group, count, work); };
  const int64_t samples = samples_per_epoch(options.data, source, per_scheduler_step, over_ranks);
  together(group, [&] {
    if (samples >= per_scheduler_step) return;
    fail("the training data has ", counted(samples, "sample"), ", and one step takes ", per_scheduler_step,
         ". Lower --batch-size.");
  });
  if (loader_version >= 2) source.share_among(group.size(), over_ranks);
  const int64_t steps = samples / per_scheduler_step * device_iterations;
  return {.steps = steps,
          .samples_per_step = per_step,
          .ranks = group.size(),
          .samples = samples,
          .steps_in_run =
              options.schedule.steps ? *options.schedule.steps * device_iterations : options.schedule.epochs * steps,
          .device_iterations = device_iterations};
}

// One rank's part in a run. Everything that the user named is opened before the run's folder is made, so a mistake
// leaves nothing behind.
class Run {
 public:
  Run(Group group, TrainOptions options, Report report)
      : group_(std::move(group)), options_(std::move(options)), report_(std::move(report)) {}

  void go() {
    check_same(group_, shared_flags(options_.params));
    run_on_rank0(group_, [this] {
      folder_ = RunFolder(options_.run);
      if (options_.run.wandb.wanted) wandb_ = std::make_unique<Wandb>(options_.run.wandb);
    });
    open_inputs();
    run_on_rank0(group_, [this] { open_outputs(); });
    together(group_, [this] {
      reporter_ = std::make_unique<Reporter>(folder_, options_.run, options_.task, shape_, wandb_.get());
    });
    try {
      trains() ? train() : evaluate();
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
  bool trains() const { return setup_->training_data() != nullptr; }

  void open_inputs() {
    const std::string path = broadcast_string(group_, folder_.resume_file().path.string());
    std::optional<SharedFile> file;
    if (!path.empty()) checkpoint_ = file.emplace(group_, path).path();
    Runtime runtime;
    const auto set_up = [&] {
      if (checkpoint_) resumed_ = read_training_state(*checkpoint_);
      choices_ = as_resumed({options_.runtime, options_.contrastive, options_.optimizer, options_.schedule}, resumed_,
                            options_.has_training_data());
      runtime = start_runtime(choices_.runtime, group_.local_rank());
      std::optional<ResumedFile> resumed;
      if (checkpoint_)
        resumed = {*checkpoint_, folder_.resume_file().is_verified ? Verify::kAllButTensors : Verify::kEverything};
      setup_ = options_.task == TaskKind::kClassify
                   ? set_up_classification(group_, options_, options_.classify, resumed)
                   : set_up_contrastive(group_, options_, choices_.contrastive, resumed);
    };
    together(group_, set_up, Signals::kHeeded);
    connect_devices(group_, runtime.device, options_.launch.backend);
    if (trains()) shape_ = epoch_shape(group_, options_, *setup_->training_data(), resumed_.settings.loader_version);
    together(group_, [&] { parameters_ = &setup_->load(runtime); }, Signals::kHeeded);
    check_same(group_, concat("an epoch of ", shape_.samples, " samples\nthe model ", setup_->model_settings()));
    if (trains() && setup_->has_weights() && !resumed_.has_optimizer())
      choices_ = for_fine_tuning(choices_, options_.task);
    rule_ = update_rule(choices_.optimizer, options_.task, setup_->is_vit_clip());
    params_ = with_choices(options_.params, setup_->model_name(), runtime, rule_, choices_.schedule, group_.size());
    params_["workers"] = std::to_string(setup_->feeding().loader.workers.value_or(0));
    setup_->record_choices(params_);
    if (trains()) run_on_rank0(group_, [this] { identify_data(); });
  }

  void identify_data() {
    fingerprint_ = setup_->training_data()->fingerprint();
    if (checkpoint_) in_context("cannot resume " + resumed_name(), [&] { check_same_data(resumed_, fingerprint_); });
    if (!options_.best_metric.empty()) scored_data_ = setup_->digest_of_data(options_.best_metric);
  }

  // A run that goes on under a new default name is still the same run; one given a name is the run of that name.
  void open_outputs() {
    if (trains()) check_run_replaces_nothing(options_.run, setup_->weight_files(), checkpoint_);
    folder_.create(default_run_name(params_, options_.loader));
    if (trains()) prepare_step_folders(options_.run.save.step_folder.value_or(""), checkpoint_.has_value());
    folder_.write_params(params_, /*replace=*/trains());
    const bool continues = !resumed_.run_id.empty() && (options_.run.name.empty() || folder_.resumes_itself());
    run_id_ = continues ? resumed_.run_id : folder_.name();
    if (wandb_) wandb_->start(folder_.name(), run_id_, params_);
    if (group_.size() > 1) log::info("Running on ", group_.size(), " ranks");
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

  void train() {
    ParameterStore& parameters = *parameters_;
    parameters.make_trainable(group_.size());
    parameters.broadcast_values(group_);  // A seed gives other last bits on another kind of processor.
    task_ = setup_->make_task();
    const FeedOptions feed{options_.augment, options_.seed, options_.accum_freq, options_.max_bad_fraction,
                           resumed_.settings.loader_version};
    const TrainingData data{*setup_->training_data(), feed, setup_->feeding(), shape_, fingerprint_};
    state_ = std::make_unique<RunState>(group_, *task_, data, rule_, choices_.optimizer, choices_.schedule);
    Saver saver(group_, folder_, options_.run, shape_.device_iterations, options_.launch.stall_seconds,
                [this](bool snapshot) { return state_->checkpoint(folder_.name(), run_id_, snapshot); });
    // The state is given up, which unmaps the file.
    const auto restore = [this] { state_->restore(std::exchange(resumed_, {})); };
    together(group_, [&] { checkpoint_ ? in_context("cannot resume " + resumed_name(), restore) : void(); });
    const Criterion best{options_.best_metric, options_.loader.batch_size, scored_data_};
    Trainer(*state_, saver, folder_, *reporter_, best).run(options_.run.evaluate_first);
  }

  // After a failure or a signal, that is what the job ends with, whatever happens here.
  void wind_up(const Group& group, int status) {
    run_on_rank0(group, [&] {
      std::future<void> uploads = std::async(std::launch::async, [this] { folder_.finish_uploads(); });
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
  const TrainOptions options_;
  Report report_;
  RunFolder folder_;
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
  std::unique_ptr<Task> task_;
  std::unique_ptr<RunState> state_;  // Outlives `wind_up`: a loader that is hung cannot be ended.
};

}  // namespace

void train(const TrainOptions& options, const Report& report) {
  handle_stop_signals();
  run_on_ranks(options.launch, [&](const Group& group) {
    for (const std::string& remark : options.remarks) log::info(remark);
    TrainOptions settled;
    together(group, [&] { settled = settled_options(options, group.size()); }, Signals::kHeeded);
    Run(group, std::move(settled), report).go();
  });
}

}  // namespace diptych
