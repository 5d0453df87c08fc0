#pragma once

#include "dist/group.h"
#include "train/options.h"
#include "train/task.h"

namespace diptych {

// What a run needs that depends on its task: the model, and the data to train and to evaluate it on.
class Setup {
 public:
  virtual ~Setup() = default;

  virtual const std::string& model_name() const = 0;
  virtual std::string model_settings() const = 0;  // Which all ranks must agree on.
  virtual bool has_weights() const = 0;
  virtual std::vector<fs::path> weight_files() const = 0;               // All that are read, with a teacher's.
  virtual bool is_vit_clip() const { return false; }                    // As open_clip's defaults for Adam mean it.
  virtual Source* training_data() const = 0;                            // Null if there is none.
  virtual int64_t digest_of_data(const std::string& metric) const = 0;  // That it is measured on.

  // The rest needs the model, which this builds.
  virtual ParameterStore& load(const Runtime& runtime) = 0;
  virtual void record_choices(Params& /*params*/) const {}
  virtual Json evaluate(int64_t epoch) = 0;
  virtual Feeding feeding() const = 0;
  virtual std::unique_ptr<Task> make_task() = 0;  // Once the parameters are trainable.
};

// Each finds the model and opens the data. The options must outlive the result. Not collectives.
std::unique_ptr<Setup> set_up_contrastive(const Group& group, const SetupOptions& options,
                                          ContrastiveOptions contrastive, const std::optional<ResumedFile>& checkpoint);
std::unique_ptr<Setup> set_up_classification(const Group& group, const SetupOptions& options,
                                             const ClassifyOptions& classify,
                                             const std::optional<ResumedFile>& checkpoint);

}  // namespace diptych
