#pragma once

#include "dist/group.h"
#include "nn/batch_norm.h"
#include "parallel/parallelism.h"
#include "train/options.h"
#include "train/task.h"
#include "train/tuning/adapters.h"

namespace diptych {

// What a run needs that depends on its task: the model, and the data to train and to evaluate it on.
class Setup {
 public:
  virtual ~Setup() = default;

  const std::string& model_name() const { return model_name_; }
  virtual std::string model_settings() const = 0;  // Which all ranks must agree on.
  bool has_weights() const { return has_weights_; }
  const std::vector<fs::path>& weight_files() const { return weight_files_; }  // All that are read, with a teacher's.
  virtual bool is_vit_clip() const { return false; }       // As open_clip's defaults for Adam mean it.
  Source* training_data() const { return source_.get(); }  // Null if there is none.
  virtual bool has_validation() const = 0;                 // Data of its own, or held out.
  virtual bool may_have_random_head() const { return false; }
  virtual int64_t digest_of_data(const std::string& metric) const = 0;  // That it is measured on.

  // The rest needs the model, which this builds.
  virtual ParameterStore& load(const Runtime& runtime) = 0;
  const std::optional<LoraRecord>& lora() const { return lora_; }
  virtual void record_choices(Params& /*params*/) const {}
  virtual Value::Dict describe() const { return {}; }  // As a Task does, for a model that can be saved without one.

  // If the model's head is to be a linear probe, fits that and returns its scores. A run that goes on to take steps
  // gives the size of its epoch, and the probe then sees only some of the data. A collective.
  virtual Json fit_head(std::optional<int64_t> /*epoch_samples*/) { return {}; }
  virtual Json evaluate(int64_t epoch) = 0;

  // Before several epochs: computes once whatever a frozen part would give in each. A collective.
  virtual void cache_frozen_parts(int64_t /*loader_version*/) {}
  virtual Snapshot starting_weights() { fail("only a CLIP model is blended"); }
  virtual Feeding feeding() const = 0;
  virtual std::unique_ptr<Task> make_task(Parallelism& parallelism) = 0;

 protected:
  Setup(Group group, const SetupOptions& options, std::optional<ResumedFile> checkpoint)
      : group_(std::move(group)), options_(options), checkpoint_(std::move(checkpoint)) {}

  void start_from(const std::string& model_name, const std::vector<fs::path>& weights) {
    model_name_ = model_name;
    own_files_ = weight_files_ = weights;
    has_weights_ = !weights.empty();
  }

  // Fails unless the pipeline that was asked for, if any, can run an encoder with these blocks.
  void check_pipeline(const TransformerConfig& transformer) const {
    const ParallelOptions& parallel = options_.parallel;
    if (parallel.stages > 1 && options_.has_training_data())
      stage_starts(transformer.layers, parallel.stages, parallel.blocks_per_stage);
  }

  // The same for an image encoder, and for the training transform. A pipeline's later stages see only black images.
  void check_image_encoder(const Outline& outline) const {
    if (outline.keeps_shapes && options_.augment.erase_prob > 0)
      fail_usage("random erasing is not built yet for ", model_name_, ", whose images keep their shapes");
    if (options_.parallel.stages == 1 || !options_.has_training_data()) return;
    if (!outline.transformer || outline.has_batch_norm)
      fail_usage("a pipeline is for transformers, and ", model_name_, " has convolutions. Use --fsdp.");
    if (outline.keeps_shapes)
      fail_usage("a pipeline needs images of one shape, and ", model_name_, " is NaFlex. Use --fsdp.");
    check_pipeline(*outline.transformer);
  }

  // Gives the model its adapters if the run has any. `start` says what a new run's base is.
  void adapt(ParameterStore& store, const Towers& towers, LoraRecord start);

  // Applies the options that any model takes, after `adapt`.
  void prepare(Module& model) const;

  Group group_;
  const SetupOptions& options_;
  const std::optional<ResumedFile> checkpoint_;
  std::unique_ptr<Source> source_;
  std::vector<fs::path> weight_files_;

 private:
  std::string model_name_;
  bool has_weights_ = false;
  std::vector<fs::path> own_files_;
  std::optional<LoraRecord> lora_;
};

// Each finds the model and opens the data. The options must outlive the result. Not collectives.
std::unique_ptr<Setup> set_up_contrastive(const Group& group, const SetupOptions& options,
                                          ContrastiveOptions contrastive, const std::optional<ResumedFile>& checkpoint);
std::unique_ptr<Setup> set_up_classification(const Group& group, const SetupOptions& options,
                                             const ClassifyOptions& classify,
                                             const std::optional<ResumedFile>& checkpoint);

}  // namespace diptych
