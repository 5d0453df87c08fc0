#include "base/log.h"
#include "data/hold_out.h"
#include "data/samples.h"
#include "data/tables/lists.h"
#include "dist/agreement.h"
#include "losses/trials.h"
#include "pretrained/load.h"
#include "train/classification_task.h"
#include "train/probe/probe.h"
#include "train/settings.h"
#include "train/setup.h"

namespace diptych {
namespace {

// Enough for a head that training then improves on.
constexpr int64_t kProbedOfEachClass = 16;

// The model keeps its head if the data's classes are among its own, and no others are asked for.
void choose_classes(ResolvedClassifier& model, const Strings& found, const ClassifyOptions& options,
                    const std::string& encoding, bool resumes) {
  const Strings listed =
      options.class_names.empty() ? Strings() : read_class_names(options.class_names, found.size(), encoding);
  const Strings& names = listed.empty() ? found : listed;
  Classes& own = model.config.classes;
  const bool count_fits = options.classes.value_or(listed.empty() ? own.count : std::ssize(listed)) == own.count;
  // Folders named 0 to 9 are not the first ten of ImageNet's classes.
  const bool are_stray_numbers = !resumes && !options.classes && !names.empty() && std::ssize(names) != own.count &&
                                 labels_by_number(names, INT64_MAX) && !labels_by_name(names, own.names);
  const std::optional<Labels> labels = own.count > 0 && !options.linear_probe && count_fits && !are_stray_numbers
                                           ? labels_among(own, names)
                                           : std::nullopt;
  if (labels && (listed.empty() || *labels == labels_in_order(listed))) {
    if (own.names.empty() && std::ssize(names) == own.count) own = classes_for(names, own.count);
    return;
  }
  if (resumes) {
    fail("the checkpoint's ", own.count,
         " classes are not those of this run. Start from it with --pretrained, which gives it a new head.");
  }
  if (names.empty() && !options.classes)
    fail_usage("the data does not name its classes. Give --num-classes or --classnames.");
  if (names.size() == 1 && options.classes.value_or(1) == 1)
    fail("the data has only one class, '", names[0], "'. A classifier needs two or more.");
  model.replace_head(classes_for(names, options.classes.value_or(std::ssize(names))));
}

class ClassificationSetup : public Setup {
 public:
  ClassificationSetup(Group group, const SetupOptions& options, const ClassifyOptions& classify,
                      const std::optional<ResumedFile>& checkpoint)
      : Setup(std::move(group), options, checkpoint), classify_(classify) {
    resolved_ = resolve_classifier(options.model, classify.model, checkpoint);
    start_from(resolved_.name, resolved_.weight_files);
    const ClassifierConfig& config = resolved_.config;
    check_model_flags();
    std::optional<LabelledData> data;
    if (options.has_training_data()) data.emplace(on_rank(options.data, group_.rank()));
    if (data) {
      choose_classes(resolved_, data->class_names(), classify, options.data.table.encoding, checkpoint.has_value());
      source_ = data->open(config.classes, config.preprocess.size);
      if (const Strings& names = data->class_names(); !names.empty()) {
        log::info("The data has ", names.size(), " of the model's ", config.classes.count,
                  " classes: ", join_some(names, 10));
      }
    } else if (classify.classes.value_or(config.classes.count) != config.classes.count) {
      fail_usage("--num-classes is not the model's ", config.classes.count,
                 ", and there is nothing to train a new head on");
    }
    if (data && !checkpoint) plan_probe();
    if (!data && !classify.class_names.empty()) log::warning("--classnames has no effect without training data");
    if (options.eval.has_pairs())
      validator_ = std::make_unique<Validator>(options.eval.pairs, config, options.loader, group_);
    if (std::unique_ptr<Source> held = options.holds_out() ? hold_out(source_, options.tuning.val_fraction) : nullptr)
      validator_ = std::make_unique<Validator>(std::move(held), std::nullopt, options.loader, group_);
  }

  std::string model_settings() const override { return as_line(classifier_json(resolved_.config)); }
  bool has_validation() const override { return validator_ != nullptr; }
  bool may_have_random_head() const override { return !probe_; }
  int64_t digest_of_data(const std::string& /*metric*/) const override { return validator_->digest_of_data(); }

  ParameterStore& load(const Runtime& runtime) override {
    model_ = load_classifier(resolved_, runtime, source_ ? std::optional(options_.seed) : std::nullopt);
    if (source_ && !classify_.linear_probe) check_loss(Loss::kCrossEntropy, runtime);
    if (!probe_) resolved_.weights.clear();  // Unmaps the file.
    adapt(model_->store(), {{Tower::kImage, {&model_->encoder()}}}, base_of_lora());
    prepare(*model_);
    decay_by_depth(model_->depth_groups(), options_.tuning.image_layer_decay);
    return model_->store();
  }

  Value::Dict describe() const override { return model_->describe(); }

  Json fit_head(std::optional<int64_t> epoch_samples) override {
    if (!probe_) return {};
    const Probe probe = run_probe(epoch_samples);
    resolved_.weights.clear();
    const std::string head = resolved_.config.head_prefix();
    together(group_, [&] {
      model_->store().replace({{head + "weight", probe.head.weight}, {head + "bias", probe.head.bias}});
    });
    return probe.scores;
  }

  Json evaluate(int64_t /*epoch*/) override { return (*validator_)(*model_); }

  // Ranks agree before each fetch, which would empty a pipeline.
  Feeding feeding() const override {
    return {.loader = model_->feeding(options_.loader),
            .batches_at_once = options_.parallel.stages > 1 ? options_.accum_freq : 1,
            .classes = resolved_.config.classes.count};
  }

  std::unique_ptr<Task> make_task(Parallelism& parallelism) override {
    return std::make_unique<ClassificationTask>(*model_, parallelism, validator_.get(), options_, classify_);
  }

 private:
  // The head trains whole, and so does whatever else is new.
  LoraRecord base_of_lora() const {
    LoraRecord record{.base = resolved_.source, .is_classifier = true};
    record.clip_cfg = resolved_.clip_cfg;
    std::set<std::string> parts = resolved_.new_parts;
    parts.insert(resolved_.config.head_prefix());
    for (const Parameter* parameter : model_->parameters()) {
      if (std::ranges::any_of(parts, [&](const std::string& part) { return parameter->name().starts_with(part); }))
        record.trained.push_back(parameter->name());
    }
    return record;
  }

  void plan_probe() {
    const bool is_asked_for = classify_.linear_probe || classify_.head_init == HeadInit::kProbe;
    const bool has_only_new_head = resolved_.new_parts == std::set{resolved_.config.head_prefix()};
    if (is_asked_for && !has_weights())
      fail_usage("a linear probe needs trained weights, and ", model_name(), " has none. Name them with --pretrained.");
    if (is_asked_for && resolved_.new_parts.size() > 1)
      fail_usage("a linear probe needs a trained encoder, and --pre-logits would give it a new layer");
    const bool is_default = !classify_.head_init && resolved_.is_clip_tower() && has_weights() &&
                            options_.data.type != DatasetType::kSynthetic;
    if (has_only_new_head && (is_asked_for || is_default)) probe_ = {.needs_every_class = classify_.linear_probe};
    if (probe_ && resolved_.is_clip_tower()) probe_->clip = options_.model;
    if (classify_.templates.empty()) return;
    if (!probe_ || !probe_->clip) fail_usage("--templates is for the linear probe of a CLIP model");
    probe_->templates = read_templates(classify_.templates, options_.data.table.encoding);
  }

  // A model that will be trained has no values yet, so each rank loads a whole one for this.
  Probe run_probe(std::optional<int64_t> epoch_samples) const {
    std::unique_ptr<Classifier> whole;
    together(group_, [&] {
      Runtime runtime = model_->runtime();
      const log::Quiet quiet;
      if (std::exchange(runtime.defers_weights, false)) whole = load_classifier(resolved_, runtime, options_.seed);
    });
    const Classifier& model = whole ? *whole : *model_;
    std::unique_ptr<Source> part;
    if (epoch_samples)
      part = random_part(*source_, std::min(*epoch_samples, kProbedOfEachClass * model.config().classes.count),
                         options_.seed);
    const Examples examples =
        embed_examples(group_, model, part ? *part : *source_, options_.loader, part ? 1 : options_.max_bad_fraction);
    return fit_probe(group_, model, examples, probe_.value_or(ProbeOptions()));
  }

  void check_model_flags() const {
    const Outline outline = resolved_.config.outline();
    if (!outline.transformer && (classify_.drop.attention > 0 || classify_.drop.activation > 0)) {
      fail_usage("--attention-dropout and --activation-dropout are for ViTs, and ", resolved_.name, " is not one");
    }
    if (outline.keeps_shapes && classify_.mixup)
      fail_usage("--mixup needs images of one shape, and ", resolved_.name, " keeps their own");
    check_image_encoder(outline);
    if (!classify_.linear_probe) remark_on_batch_norm(options_, outline.has_batch_norm, group_.size());
  }

  const ClassifyOptions& classify_;
  ResolvedClassifier resolved_;
  std::optional<ProbeOptions> probe_;  // If the head is to be one.
  std::unique_ptr<Validator> validator_;
  std::unique_ptr<Classifier> model_;
};

}  // namespace

std::unique_ptr<Setup> set_up_classification(const Group& group, const SetupOptions& options,
                                             const ClassifyOptions& classify,
                                             const std::optional<ResumedFile>& checkpoint) {
  return std::make_unique<ClassificationSetup>(group, options, classify, checkpoint);
}

}  // namespace diptych
