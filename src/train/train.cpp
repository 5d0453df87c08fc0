#include "train/train.h"

#include "base/log.h"
#include "base/signals.h"
#include "dist/launch.h"
#include "io/s3.h"
#include "train/contrastive_task.h"
#include "train/settings.h"
#include "train/trainer.h"

namespace diptych {
namespace {

EpochShape epoch_shape(const Group& group, const TrainOptions& options, Source& source, const TrainingState& resumed) {
  const int64_t per_step = options.loader.batch_size * options.optimizer.accum_freq * group.size();
  const auto over_ranks = [&](int64_t count, const auto& work) { return spread(group, count, work); };
  int64_t samples = samples_per_epoch(options.data, source, per_step, over_ranks);
  // Version 1 rounded shards up to a batch and not to a step. A run that began so keeps its length, and its schedule.
  const int64_t stored = resumed.epoch_samples;
  const bool rounded_to_a_batch = options.optimizer.accum_freq > 1 && stored % options.loader.batch_size == 0;
  if (dynamic_cast<ShardSource*>(&source) != nullptr && rounded_to_a_batch && stored > per_step && stored < samples &&
      stored > samples - per_step) {
    samples = stored;
  }
  together(group, [&] {
    if (samples >= per_step) return;
    fail("the training data has ", samples, " samples, and one step takes ", per_step, ". Lower --batch-size.");
  });
  return {.steps = samples / per_step, .samples_per_step = per_step, .ranks = group.size(), .samples = samples};
}

// One rank's part in a run. Everything that the user named is opened before the run's folder is made, so a mistake
// leaves nothing behind.
class Run {
 public:
  Run(Group group, TrainOptions options) : group_(std::move(group)), options_(std::move(options)) {}

  void go() {
    for (const std::string& remark : options_.remarks) log::info(remark);
    together(group_, [this] { check_options(options_); }, Signals::kHeeded);
    check_same(group_, shared_flags(options_));
    wait_for_lead(group_, [this] {
      folder_ = RunFolder(options_.run);
      if (options_.run.wandb.wanted) wandb_ = std::make_unique<Wandb>(options_.run.wandb);
    });
    open_inputs();
    wait_for_lead(group_, [this] { open_outputs(); });
    together(group_, [this] { reporter_ = std::make_unique<Reporter>(folder_, options_.run, shape_, wandb_.get()); });
    try {
      source_ ? train() : evaluate();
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
          resolved_ = resolve_model(options_.model, checkpoint_);
          evaluator_ = std::make_unique<Evaluator>(options_.eval, options_.loader, group_);
          if (options_.has_training_data()) source_ = open_pairs(options_.data);
        },
        Signals::kHeeded);
    connect_devices(group_, runtime.device, options_.launch.backend);
    if (source_) shape_ = epoch_shape(group_, options_, *source_, resumed_);
    together(group_, [&] { model_ = load_clip(resolved_, runtime, options_.seed); }, Signals::kHeeded);
    check_same(group_,
               concat("an epoch of ", shape_.samples, " samples\nthe model ", resolved_.description.model_cfg.dump()));
    rule_ = update_rule(options_.optimizer, resolved_.description.name);
    record_choices(options_.params, *model_, runtime, rule_, group_.size());
  }

  // A run that goes on under a new default name is still the same run; one that is given a name is the run of that
  // name.
  void open_outputs() {
    folder_.create(default_run_name(options_, resolved_.description.name, rule_.lr));
    folder_.write_params(options_.params, /*replace=*/source_ != nullptr);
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
    if (resolved_.weight_files.empty()) log::warning("Evaluating random weights: there is no --pretrained or --resume");
    wait_for_lead(group_, [this] { folder_.start_uploads(); });
    const Json metrics = evaluator_->everything(*model_, resumed_.position.epoch);
    together(group_, [&] { reporter_->evaluation(resumed_.position.epoch, metrics); });
  }

  void train() {
    ParameterStore& parameters = model_->parameters();
    model_->set_recompute(options_.grad_checkpointing);
    parameters.make_trainable(group_.size());
    group_.broadcast(parameters.flat_values());  // A seed gives other last bits on another kind of processor.
    parameters.values_changed();
    task_ = std::make_unique<ContrastiveTask>(*model_, *evaluator_, options_.eval_frequency, options_.schedule.epochs,
                                              group_);
    trainer_ =
        std::make_unique<Trainer>(group_, *task_, TrainingData{*source_, model_->feeding(options_.loader), shape_},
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
  RunFolder folder_;
  std::unique_ptr<Wandb> wandb_;
  std::optional<fs::path> checkpoint_;
  TrainingState resumed_;
  ResolvedModel resolved_;
  std::unique_ptr<Evaluator> evaluator_;
  std::unique_ptr<Source> source_;
  EpochShape shape_;
  std::unique_ptr<Clip> model_;
  UpdateRule rule_;
  std::string run_id_;
  std::unique_ptr<Reporter> reporter_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<Trainer> trainer_;  // Outlives `wind_up`: a loader that is hung cannot be ended.
};

}  // namespace

void train(const TrainOptions& options) {
  handle_stop_signals();
  run_on_ranks(options.launch, [&](const Group& group) { Run(group, options).go(); });
}

}  // namespace diptych
