#include <ATen/core/grad_mode.h>
#include <ATen/ops/tensor.h>

#include <cmath>

#include "api/cleaning/cleaning.h"
#include "api/cleaning/sample_job.h"
#include "api/labeller.h"
#include "base/log.h"
#include "data/labelled.h"
#include "data/tables/lists.h"
#include "data/tables/table_writer.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/zero_shot.h"
#include "io/outputs.h"
#include "report/cleaning_pages.h"
#include "report/html.h"

namespace diptych {
namespace {

constexpr size_t kBands = 10, kShownInBand = 7, kWrongLabelsShown = 70, kWrongLabelsLogged = 10;

// What a labelled sample's row holds. A pair's has only its score.
enum Number : uint8_t { kScore, kGuess, kGuessScore, kNumbersOfLabel };

std::vector<TableColumn> columns_of_scores(bool has_labels) {
  using Type = TableColumn::Type;
  std::vector<TableColumn> columns{
      {"image"}, {"caption"}, {"score", Type::kReal}, {"key"}, {"width", Type::kInteger}, {"height", Type::kInteger},
      {"sha256"}};
  if (has_labels)
    columns.insert(columns.end(), {{"guess"}, {"guess_score", Type::kReal}, {"likely_wrong", Type::kInteger}});
  return columns;
}

// What a table shows is then what filters compare.
double rounded(float score) { return std::round(score * 1e6) / 1e6; }

// Tells how well a model's guesses agree with a data set's labels.
class LabelJudge {
 public:
  LabelJudge(const Embedder& model, const Collection& data, const std::string& address, const PromptFiles& files) {
    const Strings& names = data.class_names;
    if (const Classes* own = model.classes()) {
      labeller_ = {*own};
      const std::optional<Labels> labels = labels_among(*own, names);
      if (!labels)
        fail(address, " has classes that the model does not. It has ", join_some(names, 5), ", and the model ",
             join_some(own->names, 5), ".");
      numbers_ = *labels;
    } else {
      if (names.empty() && files.class_names.empty())
        fail_usage("shards hold only class numbers. Name the classes with --classnames.");
      const Prompts prompts{words_for(names, address, files), read_templates(files.templates, files.encoding)};
      labeller_ = Labeller::zero_shot(model.clip(),
                                      {std::ssize(prompts.class_names), names.empty() ? prompts.class_names : names},
                                      cached_classifier(model.clip(), prompts, {}));
      settings_ = join(prompts.class_names, "\n") + join(prompts.templates, "\n");
    }
  }

  const std::string& settings() const { return settings_; }
  const Classes& classes() const { return labeller_.classes; }
  std::string name_of(int64_t guess) const {
    return classes().names.empty() ? std::to_string(guess) : classes().names[guess];
  }

  // The model's number for a label of the data.
  int64_t number_of(int64_t label) const {
    return label >= 0 && label < std::ssize(numbers_) ? numbers_[label] : label;
  }

  at::Tensor judge(const at::Tensor& outputs, const Batch& batch) const {
    std::vector<float> numbers;
    for (int64_t i = 0; i < batch.size(); ++i) {
      const int64_t label = std::max<int64_t>(0, number_of(batch.labels[i]));  // A sample with none is left out later.
      check_labels({label}, {batch.names[i]}, classes().count);
      const std::vector<Guess> guesses = labeller_.likeliest(row_of(outputs, i), classes().count);
      numbers.insert(numbers.end(), {std::ranges::find(guesses, label, &Guess::index)->probability,
                                     static_cast<float>(guesses[0].index), guesses[0].probability});
    }
    return at::tensor(numbers).view({-1, kNumbersOfLabel});
  }

 private:
  Labeller labeller_;
  Labels numbers_;
  std::string settings_;
};

// Confident learning (Northcutt et al., 2021): a label is doubted if the model prefers another class, and is as sure of
// that as it is on average of that class's own samples.
class Doubts {
 public:
  Doubts(const SampleRows& rows, const LabelJudge& judge)
      : judge_(judge), sums_(judge.classes().count), counts_(sums_.size()) {
    rows.for_each([&](const SampleRow& row) {
      sums_[judge.number_of(row.label)] += rows.numbers_of(row)[kScore];
      ++counts_[judge.number_of(row.label)];
    });
  }

  bool is_likely_wrong(const SampleRow& row, std::span<const float> numbers) const {
    const auto guess = static_cast<int64_t>(numbers[kGuess]);
    return guess != judge_.number_of(row.label) && counts_[guess] > 0 &&
           numbers[kGuessScore] >= sums_[guess] / counts_[guess];
  }

 private:
  const LabelJudge& judge_;
  std::vector<double> sums_, counts_;
};

class ScoreJob {
 public:
  ScoreJob(const Group& group, const CleaningOptions& options, const PromptFiles& prompts) : options_(options) {
    if (is_same_file(options.output, options.input.address))
      fail_usage("the scores would be written over ", options.output, ". Choose another --output.");
    if (group.is_rank0()) check_table_replaceable(options.output, columns_of_scores(false));
    data_ = open_collection(options.input);
    if (data_.annotation == Annotation::kNone) fail(options.input.address, " has neither captions nor labels to score");
    const bool has_labels = data_.annotation == Annotation::kLabel;
    if (!has_labels && !(prompts.class_names.empty() && prompts.templates.empty()))
      fail_usage("--classnames and --templates are for data with labels");
    model_ = std::make_unique<Embedder>(options.inference, start_runtime(options.inference.runtime, group.local_rank()),
                                        Embedder::Kinds::kClipOrClassifier);
    if (!has_labels && model_->classes() != nullptr)
      fail_usage("the model is a classifier, and captions are scored with CLIP");
    if (has_labels) judge_ = std::make_unique<LabelJudge>(*model_, data_, options.input.address, prompts);
    job_ = std::make_unique<SampleJob>(group, *model_, options.output, has_labels ? kNumbersOfLabel : 1,
                                       judge_ ? judge_->settings() : "", "scores");
  }

  void run() {
    job_->run(
        {&data_, 1}, "Scoring", [&](const Batch& batch) { return score(batch); },
        [&](const SampleRows& rows) { finish(rows); });
  }

 private:
  at::Tensor score(const Batch& batch) const {
    const at::Tensor images = run_on_distinct_images(*model_, batch);
    return judge_ ? judge_->judge(images, batch)
                  : images.mul(finite_on_host(model_->run(batch.tokens))).sum(1, /*keepdim=*/true);
  }

  void finish(const SampleRows& rows) {
    check_table_replaceable(options_.output, columns_of_scores(false));  // Days may have passed.
    const std::unique_ptr<TableWriter> table = write_table(options_.output, columns_of_scores(judge_ != nullptr));
    const std::unique_ptr<Doubts> doubts = judge_ ? std::make_unique<Doubts>(rows, *judge_) : nullptr;
    rows.for_each([&](const SampleRow& row) {
      const std::span<const float> numbers = rows.numbers_of(row);
      Json cells{row.name,        row.annotation, rounded(numbers[kScore]), row.key, row.size.width,
                 row.size.height, row.sha256};
      if (doubts) add_guess(row, numbers, doubts->is_likely_wrong(row, numbers), cells);
      table->add(cells);
      sorted_.push_back(numbers[kScore]);
    });
    std::ranges::sort(sorted_);
    if (!options_.html.empty()) write_page(rows);
    table->commit();
    log::info("Wrote ", counted(sorted_.size(), "score"), " to ", options_.output,
              string_printf(". A tenth are below %.3f, half below %.3f and nine tenths below %.3f.", quantile(1),
                            quantile(kBands / 2), quantile(kBands - 1)));
    if (doubts)
      log::info(counted(wrong_count_, "label"), " of ", sorted_.size(), " may be wrong",
                wrong_.empty() ? "" : ". The likeliest:");
    for (size_t i = 0; const auto& [score, doubt] : wrong_) {
      if (i++ < kWrongLabelsLogged) log::info("  ", doubt.name, ": ", doubt.shown.note);
    }
  }

  void add_guess(const SampleRow& row, std::span<const float> numbers, bool is_wrong, Json& cells) {
    const auto guess = static_cast<int64_t>(numbers[kGuess]);
    cells.insert(cells.end(), {judge_->name_of(guess), rounded(numbers[kGuessScore]), is_wrong ? 1 : 0});
    if (!is_wrong) return;
    ++wrong_count_;
    const Classes& classes = judge_->classes();
    const std::string note = concat("labelled ", classes.title(judge_->number_of(row.label)), ", looks like ",
                                    classes.title(guess), " (", report::percent(numbers[kGuessScore]), ")");
    wrong_.emplace(numbers[kScore], Doubt{row.name, {data_.samples.get(), row.place, note}});
    if (wrong_.size() > kWrongLabelsShown) wrong_.erase(std::prev(wrong_.end()));
  }

  // The lowest score of a band.
  float quantile(size_t band) const { return sorted_[band * sorted_.size() / kBands]; }

  // Each band is a tenth of the samples, and shows some that are evenly spaced in it.
  void write_page(const SampleRows& rows) const {
    std::multimap<float, size_t> wanted;
    for (size_t i = 0, shown = std::min(sorted_.size(), kBands * kShownInBand); i < shown; ++i) {
      const size_t rank = i * sorted_.size() / shown;
      wanted.emplace(sorted_[rank], ((rank + 1) * kBands - 1) / sorted_.size());
    }
    std::map<size_t, std::multimap<float, report::Shown>> bands;
    rows.for_each([&](const SampleRow& row) {
      const auto found = wanted.find(rows.numbers_of(row)[kScore]);
      if (found == wanted.end()) return;
      const std::string text = judge_ ? judge_->classes().title(judge_->number_of(row.label)) : row.annotation;
      bands[found->second].emplace(
          found->first, report::Shown{data_.samples.get(), row.place, string_printf("%.3f ", found->first) + text});
      wanted.erase(found);
    });
    std::vector<report::ShownGroup> groups;
    if (judge_) groups.push_back({"Labels that may be wrong", concat(wrong_.size(), " of ", wrong_count_)});
    for (const auto& [score, doubt] : wrong_) groups.back().pictures.push_back(doubt.shown);
    for (const auto& [band, pictures] : bands) {
      const double least = std::floor(quantile(band) * 1e3) / 1e3;
      const auto kept = static_cast<double>(sorted_.end() - std::ranges::lower_bound(sorted_, least, {}, rounded));
      groups.push_back({string_printf("From %.3f", least),
                        concat(string_printf("--min-score %.3f keeps these and all below on this page: ", least),
                               report::percent(kept / static_cast<double>(sorted_.size())))});
      for (const auto& [score, shown] : pictures) groups.back().pictures.push_back(shown);
    }
    report::write_groups_page(options_.html, "Scores of " + options_.input.address, report::score_histogram(sorted_),
                              groups, options_.inference.loader.pixel_mode);
  }

  struct Doubt {
    std::string name;
    report::Shown shown;
  };

  const CleaningOptions& options_;
  Collection data_;
  std::unique_ptr<Embedder> model_;
  std::unique_ptr<LabelJudge> judge_;
  std::unique_ptr<SampleJob> job_;
  std::vector<float> sorted_;
  std::multimap<float, Doubt> wrong_;  // Those with the lowest scores.
  int64_t wrong_count_ = 0;
};

}  // namespace

void score_data(const Group& group, const CleaningOptions& options, const PromptFiles& prompts) {
  const at::NoGradGuard no_grad;
  std::unique_ptr<ScoreJob> job;
  together(group, [&] { job = std::make_unique<ScoreJob>(group, options, prompts); });
  job->run();
}

}  // namespace diptych
