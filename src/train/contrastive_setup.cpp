#include <cmath>

#include "base/log.h"
#include "data/hold_out.h"
#include "dist/agreement.h"
#include "io/stream.h"
#include "losses/trials.h"
#include "pretrained/catalogue.h"
#include "pretrained/load.h"
#include "pretrained/towers.h"
#include "pretrained/weights.h"
#include "train/contrastive_task.h"
#include "train/settings.h"
#include "train/setup.h"

namespace diptych {
namespace {

class ContrastiveSetup : public Setup {
 public:
  ContrastiveSetup(Group group, const SetupOptions& options, ContrastiveOptions contrastive,
                   const std::optional<ResumedFile>& checkpoint)
      : Setup(std::move(group), options, checkpoint),
        contrastive_(std::move(contrastive)),
        resolved_(resolve_model(options.model, checkpoint)) {
    start_from(resolved_.description.name, resolved_.weight_files);
    if (options.has_training_data()) check_model_flags();
    options.labels_as_prompts ? open_labelled_data() : open_captioned_data();
    if (!options.has_training_data()) return;
    if (contrastive_.has_teacher()) find_teacher();
    if (checkpoint) return;
    if (!has_weights()) {
      find_tower_weights(resolved_, options.model);
      std::ranges::copy(resolved_.towers.files, std::back_inserter(weight_files_));
    } else if (options.model.pretrained_image) {
      log::warning("--pretrained-image has no effect: the model has weights of its own");
    }
    if (!has_weights() && takes_sigmoid_loss(config().init_logit_bias.has_value())) start_scale_as_siglip();
    resolved_.description.start.reset();
    if (has_weights())
      resolved_.description.start = {resolved_.source, fingerprint_of(resolved_.weight_files),
                                     resolved_.trained_as.value_or(config()).image_size};
  }

  std::string model_settings() const override {
    return resolved_.description.model_cfg.dump() +
           (resolved_teacher_ ? resolved_teacher_->description.model_cfg.dump() : "");
  }
  bool has_validation() const override { return options_.eval.has_pairs() || has_held_out_; }
  int64_t digest_of_data(const std::string& metric) const override { return evaluator_->digest_of_data(metric); }

  // open_clip goes by the name. For a config of the user's own, the family decides.
  bool is_vit_clip() const override {
    const bool is_listed = std::ranges::count(catalogue_names(), model_name()) > 0;
    return config().image_outline().takes_vit_betas &&
           (!is_listed || ascii_lower(model_name()).find("vit") != std::string::npos);
  }

  ParameterStore& load(const Runtime& runtime) override {
    model_ = load_clip(resolved_, runtime, options_.seed);
    model_->freeze(contrastive_.frozen);
    adapt(model_->store(),
          {{Tower::kImage, model_->parts_of(Tower::kImage)}, {Tower::kText, model_->parts_of(Tower::kText)}},
          {.base = resolved_.source});
    prepare(*model_);
    decay_by_depth(model_->image_encoder().depth_groups(), options_.tuning.image_layer_decay);
    decay_by_depth(model_->text_encoder().depth_groups(), options_.tuning.text_layer_decay);
    Runtime whole = runtime;
    whole.defers_weights = false;
    if (resolved_teacher_) teacher_ = load_clip(*resolved_teacher_, whole);
    if (source_) choose_loss(runtime);
    return model_->store();
  }

  void record_choices(Params& params) const override {
    if (sigmoid_loss_) params["siglip"] = "True";
  }

  Json evaluate(int64_t epoch) override { return evaluator_->everything(*model_, epoch); }

  void cache_frozen_parts(int64_t loader_version) override {
    const std::set<Tower> towers = unchanging_towers();
    if (towers.empty()) return;
    for (const Tower tower : towers)
      log::info("The ", to_name(kTowerNames, tower), " tower is frozen, so its embeddings are computed once");
    LoaderOptions loader = model_->feeding(options_.loader);
    loader.framing = {.augment = options_.augment, .version = loader_version};
    try {
      frozen_ = compute_frozen_features(group_, *model_, towers, *source_, std::move(loader));
    } catch (const AgreedError& error) {  // Training can do without the rest of a damaged shard.
      log::warning("They are computed in every epoch after all: ", error.what());
    }
  }

  Snapshot starting_weights() override {
    if (lora()) return without_adapters(model_->store());
    if (!model_->description().start) fail("the run did not start from trained weights");
    const log::Quiet quiet;
    return model_->store().snapshot(load_start(model_->description(), "", options_.model.cache_dir));
  }

  Feeding feeding() const override {
    Feeding feeding{.loader = model_->feeding(options_.loader), .batches_at_once = options_.accum_freq};
    feeding.loader.identifies_images = options_.tuning.masks_duplicates;
    feeding.loader.identifies_pixels = unchanging_towers().contains(Tower::kImage);
    if (options_.labels_as_prompts)
      feeding.loader.draw_caption = [prompts = prompts_](int64_t label, Random& random) {
        return prompts.draw(label, random);
      };
    return feeding;
  }

  std::unique_ptr<Task> make_task(Parallelism& parallelism) override {
    const Objective objective{.sigmoid = sigmoid_loss_,
                              .contrastive_weight = config().decoder ? contrastive_.contrastive_weight : 1,
                              .caption_weight = contrastive_.caption_weight,
                              .teacher = teacher_.get(),
                              .freeze_statistics = contrastive_.freeze_statistics,
                              .masks_duplicates = options_.tuning.masks_duplicates,
                              .has_labels = options_.labels_as_prompts,
                              .has_lora_dropout = options_.lora.dropout > 0,
                              .frozen = &frozen_,
                              .seed = options_.seed};
    return std::make_unique<ContrastiveTask>(*model_, parallelism, *evaluator_, options_.eval_frequency, objective);
  }

 private:
  const ClipConfig& config() const { return resolved_.description.config; }

  void open_captioned_data() {
    evaluator_ = std::make_unique<Evaluator>(options_.eval, options_.loader, group_);
    if (options_.has_training_data()) source_ = open_pairs(on_rank(options_.data, group_.rank()));
    if (std::unique_ptr<Source> held = take_held_out()) evaluator_->add_pairs(std::move(held));
  }

  std::unique_ptr<Source> take_held_out() {
    std::unique_ptr<Source> held = options_.holds_out() ? hold_out(source_, options_.tuning.val_fraction) : nullptr;
    has_held_out_ = held != nullptr;
    return held;
  }

  // Those that give a sample the same embedding in every epoch. A CoCa's decoder needs their tokens too.
  std::set<Tower> unchanging_towers() const {
    if (!source_ || config().decoder || options_.parallel.divides() || options_.data.type == DatasetType::kSynthetic)
      return {};
    if (source_->size().value_or(INT64_MAX) > FrozenFeatures::kMostSamples) return {};
    if (!std::ranges::all_of(source_->shards(), [](const std::string& shard) { return local_path(shard).has_value(); }))
      return {};
    const auto is_frozen = [](const Module& tower) {
      return std::ranges::none_of(tower.parameters(), &Parameter::requires_grad);
    };
    const bool images_vary = options_.augment.is_random() || config().patch_dropout > 0 || config().image_drops.any() ||
                             (config().image_outline().has_batch_norm && !contrastive_.freeze_statistics);
    std::set<Tower> towers;
    if (is_frozen(model_->image_encoder()) && !images_vary) towers.insert(Tower::kImage);
    if (is_frozen(model_->text_encoder()) && !options_.labels_as_prompts && !config().text_drops.any())
      towers.insert(Tower::kText);
    return towers;
  }

  // The prompts' files are for these classes, and not for ImageNet's.
  void open_labelled_data() {
    const EvalSets& sets = options_.eval;
    evaluator_ = std::make_unique<Evaluator>(EvalSets{sets.imagenet_val, sets.imagenet_v2}, options_.loader, group_);
    auto [train, validation] =
        open_class_splits(on_rank(options_.data, group_.rank()), on_rank(sets.pairs, group_.rank()), sets.prompts);
    source_ = std::move(train.images);
    prompts_ = std::move(train.prompts);
    if (!validation.images) validation.images = take_held_out();
    if (validation.images) evaluator_->add_zero_shot(std::move(validation));
  }

  bool takes_sigmoid_loss(bool has_logit_bias) const {
    return has_logit_bias && !contrastive_.has_teacher() && contrastive_.sigmoid_loss.value_or(true);
  }

  void start_scale_as_siglip() {
    ModelDescription& model = resolved_.description;
    if (model.model_cfg.contains("init_logit_scale")) return;
    model.model_cfg["init_logit_scale"] = model.config.init_logit_scale = std::log(kSigmoidScale);
  }

  // Bare weights show their logit bias only as they are loaded.
  void choose_loss(const Runtime& runtime) {
    const bool has_bias = model_->logit_bias() != nullptr;
    sigmoid_loss_ = takes_sigmoid_loss(has_bias);
    if (sigmoid_loss_ && !options_.model.sigmoid_loss)
      log::info(model_name(), " has a logit bias, and trains with SigLIP's loss. --no-siglip gives CLIP's.");
    if (has_bias && !sigmoid_loss_) log::info(model_name(), " has a logit bias, which CLIP's loss leaves as it is");
    check_loss(sigmoid_loss_ ? Loss::kSigmoid : Loss::kSoftmax, runtime);
  }

  void check_model_flags() const {
    const ContrastiveOptions &given = contrastive_, defaults;
    const bool has_batch_norm = config().image_outline().has_batch_norm;
    if (!config().decoder &&
        (given.contrastive_weight != defaults.contrastive_weight || given.caption_weight != defaults.caption_weight))
      log::warning("The --coca flags have no effect: ", model_name(), " has no decoder");
    if (config().decoder && !config().can_caption() && given.caption_weight > 0) {
      fail_usage("the text model of ", model_name(),
                 " sees whole captions, so its decoder would be shown each token that it is to predict. Train only its "
                 "towers, with --coca-caption-loss-weight 0, or choose another CoCa.");
    }
    if (given.frozen.freezes_text_norms && (!config().text.hub || config().text.hub->model == HubModel::kM2m100))
      log::info(
          "--lock-text-freeze-layer-norm differs from open_clip: this tower's frozen norms do not train, even without "
          "it");
    if (!config().can_caption() && options_.best_metric == "val_generative_loss")
      fail_usage("--keep-best val_generative_loss is for a CoCa, and ", model_name(), " has no decoder");
    if (given.freeze_statistics && !has_batch_norm)
      log::info("--lock-image-freeze-bn-stats is not needed: ", model_name(), " has no BatchNorm");
    if (options_.parallel.stages > 1 && (config().decoder || given.has_teacher()))
      fail_usage("a pipeline cannot train ", given.has_teacher() ? "with a teacher" : "a CoCa", ". Use --fsdp.");
    check_image_encoder(config().image_outline());
    check_pipeline(config().text.transformer);
    if (!given.freeze_statistics) remark_on_batch_norm(options_, has_batch_norm, group_.size());
  }

  // It is given the student's pixels and tokens.
  void find_teacher() {
    ModelRequest request = contrastive_.teacher;
    request.cache_dir = options_.model.cache_dir;
    const ResolvedModel& found =
        resolved_teacher_.emplace(in_context("the teacher", [&] { return resolve_model(request); }));
    const ModelDescription &teacher = found.description, &student = resolved_.description;
    if (found.weight_files.empty())
      fail_usage("the teacher ", teacher.name, " has no weights. Name them with --distill-pretrained.");
    const auto require = [&](bool holds, const char* what) {
      if (!holds) fail_usage("the teacher ", teacher.name, " and ", student.name, " must have the same ", what);
    };
    require(teacher.preprocess.size == student.preprocess.size,
            "image size. Change the student's with --force-image-size.");
    require(teacher.config.image_outline().feeding({}).flexible_patch ==
                student.config.image_outline().feeding({}).flexible_patch,
            "way to resize images. A NaFlex model goes only with another.");
    require(teacher.config.text.context_length >= student.config.text.context_length,
            "context length. Change the student's with --force-context-length.");
    const auto &theirs = teacher.tokenizer_files, &own = student.tokenizer_files;
    require(theirs && own ? *theirs == *own : theirs == own, "tokenizer");
    std::ranges::copy(found.weight_files, std::back_inserter(weight_files_));
  }

  const ContrastiveOptions contrastive_;
  ResolvedModel resolved_;
  std::unique_ptr<Evaluator> evaluator_;
  Prompts prompts_;  // Of labelled data.
  std::optional<ResolvedModel> resolved_teacher_;
  std::unique_ptr<Clip> model_;
  std::unique_ptr<Clip> teacher_;
  FrozenFeatures frozen_;
  bool has_held_out_ = false;
  bool sigmoid_loss_ = false;
};

}  // namespace

std::unique_ptr<Setup> set_up_contrastive(const Group& group, const SetupOptions& options,
                                          ContrastiveOptions contrastive,
                                          const std::optional<ResumedFile>& checkpoint) {
  return std::make_unique<ContrastiveSetup>(group, options, std::move(contrastive), checkpoint);
}

}  // namespace diptych
