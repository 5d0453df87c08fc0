#include "train/contrastive_task.h"
#include "train/setup.h"

namespace diptych {
namespace {

class ContrastiveSetup : public Setup {
 public:
  ContrastiveSetup(Group group, const TrainOptions& options, const std::optional<fs::path>& checkpoint)
      : group_(std::move(group)),
        options_(options),
        resolved_(resolve_model(options.model, checkpoint)),
        evaluator_(options.eval, options.loader, group_),
        source_(options.has_training_data() ? open_pairs(options.data) : nullptr) {}

  const std::string& model_name() const override { return resolved_.description.name; }
  std::string model_settings() const override { return resolved_.description.model_cfg.dump(); }
  bool has_weights() const override { return !resolved_.weight_files.empty(); }
  Source* training_data() const override { return source_.get(); }

  ParameterStore& load(const Runtime& runtime) override {
    model_ = load_clip(resolved_, runtime, options_.seed);
    model_->set_recompute(options_.grad_checkpointing);
    return model_->parameters();
  }

  Json evaluate(int64_t epoch) override { return evaluator_.everything(*model_, epoch); }

  Feeding feeding() const override {
    return {.loader = model_->feeding(options_.loader), .batches_at_once = options_.optimizer.accum_freq};
  }

  std::unique_ptr<Task> make_task() override {
    return std::make_unique<ContrastiveTask>(*model_, evaluator_, options_.eval_frequency, group_);
  }

 private:
  Group group_;
  const TrainOptions& options_;
  ResolvedModel resolved_;
  Evaluator evaluator_;
  std::unique_ptr<Source> source_;
  std::unique_ptr<Clip> model_;
};

}  // namespace

std::unique_ptr<Setup> set_up_contrastive(const Group& group, const TrainOptions& options,
                                          const std::optional<fs::path>& checkpoint) {
  return std::make_unique<ContrastiveSetup>(group, options, checkpoint);
}

}  // namespace diptych
