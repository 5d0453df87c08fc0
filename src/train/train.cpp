#include "train/train.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/signals.h"
#include "dist/launch.h"
#include "dist/shared_file.h"
#include "io/s3.h"
#include "train/settings.h"
#include "train/setup.h"
#include "train/step_folders.h"
#include "train/trainer.h"

namespace diptych {
namespace {

EpochShape epoch_shape(const Group& group, const TrainOptions& options, Source& source, const TrainingState& resumed) {
  const int64_t per_step = options.loader.batch_size * options.optimizer.accum_freq * group.size();
  const int64_t steps_per_tick = options.schedule.updates_per_step;
  const int64_t per_tick = per_step * steps_per_tick;
  const auto over_ranks = [&](int64_t count, const auto& work) { return spread(group, count, work); };
  int64_t samples = samples_per_epoch(options.data, source, per_tick, over_ranks);
  // Version 1 rounded shards up to a batch and not to a step. A run that began so keeps its length, and its schedule.
  const int64_t stored = resumed.epoch_samples;
  const bool rounded_to_a_batch = options.optimizer.accum_freq > 1 && stored % options.loader.batch_size == 0;
  if (options.task == TaskKind::kContrastive && dynamic_cast<ShardSource*>(&source) != nullptr && rounded_to_a_batch &&
      stored > per_step && stored < samples && stored > samples - per_step) {
    samples = stored;
  }
  together(group, [&] {
    if (samples >= per_tick) return;
    fail("the training data has ", counted(samples, "sample"), ", and one step takes ", per_tick,
         ". Lower --batch-size.");
  });
  const int64_t steps = samples / per_tick * steps_per_tick;
  return {.steps = steps,
          .samples_per_step = per_step,
          .ranks = group.size(),
          .samples = samples,
          .steps_in_run =
              options.schedule.steps ? *options.schedule.steps * steps_per_tick : options.schedule.epochs * steps,
          .steps_per_tick = steps_per_tick};
}

// One rank's part in a run. Everything that the user named is opened before the run's folder is made, so a mistake
// leaves nothing behind.
class Run {
 public:
  Run(Group group, TrainOptions options, Report report)
      : group_(std::move(group)), options_(std::move(options)), report_(std::move(report)) {}

  void go() {
    for (const std::string& remark : options_.remarks) log::info(remark);
    together(group_, [this] { settle_options(options_, group_.size()); }, Signals::kHeeded);
    check_same(group_, shared_flags(options_));
    wait_for_lead(group_, [this] {
      folder_ = RunFolder(options_.run);
      if (options_.run.wandb.wanted) wandb_ = std::make_unique<Wandb>(options_.run.wandb);
    });
    open_inputs();
    wait_for_lead(group_, [this] { open_outputs(); });
    together(group_, [this] { reporter_ = std::make_unique<Reporter>(folder_, options_, shape_, wandb_.get()); });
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
    const std::string path = from_lead(group_, folder_.resume_file().path.string());
    std::optional<SharedFile> file;
    if (!path.empty()) checkpoint_ = file.emplace(group_, path).path();
    Runtime runtime;
    together(
        group_,
        [&] {
          if (checkpoint_) resumed_ = read_training_state(*checkpoint_);
          if (!options_.runtime.precision) options_.runtime.precision = resumed_.precision;
          runtime = start_runtime(options_.runtime, group_.local_rank());
          setup_ = (options_.task == TaskKind::kClassify ? set_up_classification : set_up_contrastive)(group_, options_,
                                                                                                       checkpoint_);
        },
        Signals::kHeeded);
    connect_devices(group_, runtime.device, options_.launch.backend);
    if (trains()) shape_ = epoch_shape(group_, options_, *setup_->training_data(), resumed_);
    together(group_, [&] { parameters_ = &setup_->load(runtime); }, Signals::kHeeded);
    check_same(group_, concat("an epoch of ", shape_.samples, " samples\nthe model ", setup_->model_settings()));
    rule_ = update_rule(options_, setup_->model_name());
    record_choices(options_.params, setup_->model_name(), runtime, rule_, group_.size());
  }

  // A run that goes on under a new default name is still the same run; one that is given a name is the run of that
  // name.
  void open_outputs() {
    folder_.create(default_run_name(options_, setup_->model_name(), rule_.lr));
    if (trains()) prepare_step_folders(options_.run.save.step_folder.value_or(""), checkpoint_.has_value());
    folder_.write_params(options_.params, /*replace=*/trains());
    const bool continues = !resumed_.run_id.empty() && (options_.run.name.empty() || folder_.resumes_itself());
    run_id_ = continues ? resumed_.run_id : folder_.name();
    if (wandb_) wandb_->start(folder_.name(), run_id_, options_.params);
    if (group_.size() > 1) log::info("Running on ", group_.size(), " ranks");
    if (checkpoint_) log::info("=> resuming checkpoint '", resumed_name(), "' (epoch ", resumed_.position.epoch, ")");
  }

  std::string resumed_name() const {
    return S3::is_address(options_.run.resume) || !group_.is_lead() ? options_.run.resume
                                                                    : folder_.resume_file().path.string();
  }

  void evaluate() {
    if (!setup_->has_weights()) log::warning("Evaluating random weights: there is no --pretrained or --resume");
    wait_for_lead(group_, [this] { folder_.start_uploads(); });
    const Json metrics = setup_->evaluate(resumed_.position.epoch);
    together(group_, [&] {
      reporter_->evaluation(resumed_.position.epoch, metrics);
      if (report_ && group_.is_lead()) report_(metrics);
    });
  }

  void train() {
    ParameterStore& parameters = *parameters_;
    parameters.make_trainable(group_.size());
    parameters.share_values(group_);  // A seed gives other last bits on another kind of processor.
    task_ = setup_->make_task();
    trainer_ =
        std::make_unique<Trainer>(group_, *task_, TrainingData{*setup_->training_data(), setup_->feeding(), shape_},
                                  rule_, options_, RunOutputs{folder_, *reporter_, run_id_});
    // The state is given up, which unmaps the file.
    together(group_, [&] {
      if (checkpoint_)
        in_context("cannot resume " + resumed_name(), [&] { trainer_->restore(std::exchange(resumed_, {})); });
    });
    trainer_->run();
  }

  // After a failure or a signal, that is what the job ends with, whatever happens here.
  void wind_up(const Group& group, int status) {
    wait_for_lead(group, [&] {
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
  TrainOptions options_;
  Report report_;
  RunFolder folder_;
  std::unique_ptr<Wandb> wandb_;
  std::optional<fs::path> checkpoint_;
  TrainingState resumed_;
  std::unique_ptr<Setup> setup_;
  EpochShape shape_;
  ParameterStore* parameters_ = nullptr;
  UpdateRule rule_;
  std::string run_id_;
  std::unique_ptr<Reporter> reporter_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<Trainer> trainer_;  // Outlives `wind_up`: a loader that is hung cannot be ended.
};

}  // namespace

void train(const TrainOptions& options, const Report& report) {
  handle_stop_signals();
  run_on_ranks(options.launch, [&](const Group& group) { Run(group, options, report).go(); });
}

}  // namespace diptych
