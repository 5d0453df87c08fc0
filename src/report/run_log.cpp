#include "report/run_log.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/lines.h"
#include "base/secrets.h"
#include "io/file.h"

namespace diptych::report {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::optional<double> number_after(std::string_view line, std::string_view label) {
  const size_t at = line.find(label);
  if (at == kNone) return std::nullopt;
  const std::string_view rest = trim(line.substr(at + label.size()));
  double value = 0;
  if (std::from_chars(rest.data(), rest.data() + rest.size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

// How far the run had come. Empty unless this is the line of a step.
std::optional<double> epochs_at(std::string_view line) {
  std::optional<double> epochs = number_after(line, "Epoch: ");
  if (!epochs) return std::nullopt;
  if (line.starts_with("Train Epoch: ")) {
    *epochs += number_after(line, "[").value_or(NAN) / number_after(line, "/").value_or(NAN);
  } else if (line.starts_with("Epoch: ")) {
    // A classifier's epoch has only two decimals, and its step counts from 0.
    const std::string_view steps = line.substr(std::min(line.find("Step: "), line.size()));
    epochs = (number_after(steps, "Step: ").value_or(NAN) + 1) / number_after(steps, "/").value_or(NAN) *
             number_after(line, "/").value_or(NAN);
  } else {
    return std::nullopt;
  }
  return std::isfinite(*epochs) ? epochs : std::nullopt;
}

void add_step(RunLog& run, double epochs, std::string_view line) {
  const auto add = [&](Curve& curve, std::initializer_list<std::string_view> labels) {
    curve.erase(curve.lower_bound(epochs), curve.end());
    for (const std::string_view label : labels) {
      if (const std::optional<double> value = number_after(line, label)) curve[epochs] = *value;
    }
  };
  add(run.loss, {" Loss: ", " loss: "});
  add(run.rate, {" LR: ", " Lr: "});
  add(run.speed, {", ", " throughput: "});
  add(run.logit_scale, {" Logit Scale: "});
  add(run.accuracy, {" accuracy: "});
  for (auto& [key, curve] : run.evaluations) curve.erase(curve.lower_bound(epochs), curve.end());
}

// `key: value` pairs, apart by tabs or spaces. A classifier's are given the keys that `eval` has for them.
void add_evaluation(RunLog& run, std::string_view line) {
  const std::optional<double> epochs = number_after(line, "Eval Epoch: ");
  if (!epochs || !std::isfinite(*epochs) || line.find('[') != kNone) return;
  std::string spaced = replace_all(line, "\t", " ");
  for (const auto& [words, key] : {std::pair{"Valid Accuracy:", "top1:"},
                                   {"Top-5:", "top5:"},
                                   {"Valid Loss:", "loss:"},
                                   {"Number of samples:", "num_samples:"}}) {
    spaced = replace_all(spaced, words, key);
  }
  const std::vector<std::string_view> words = split(spaced, " ");
  for (size_t i = 3; i + 1 < words.size(); ++i) {
    if (!words[i].ends_with(':') || words[i] == "epoch:" || words[i] == "num_samples:") continue;
    if (const std::optional<double> value = number_after(words[i + 1], ""))
      run.evaluations[std::string(words[i].substr(0, words[i].size() - 1))][*epochs] = *value;
  }
}

bool add_flag(RunLog& run, std::string_view line) {
  const size_t colon = line.find(':');
  if (colon == kNone || colon == 0 || line.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != colon)
    return false;
  run.flags[std::string(line.substr(0, colon))] =
      shown_address(trim(line.substr(colon + 1)));  // open_clip hides nothing.
  return true;
}

// Without the time, the host and the level.
std::string_view message_of(std::string_view line) {
  const size_t level = line.find("INFO | ");
  return trim(level == kNone ? line : line.substr(level + 7));
}

}  // namespace

RunLog parse_run_log(std::string_view text) {
  RunLog run;
  for (bool in_flags = false; !text.empty();) {
    const std::string_view line = message_of(take_line(text));
    in_flags = line == "Params:" || (in_flags && add_flag(run, line));
    if (const std::optional<double> epochs = epochs_at(line)) add_step(run, *epochs, line);
    if (line.starts_with("Eval Epoch: ")) add_evaluation(run, line);
  }
  std::erase_if(run.evaluations, [](const auto& entry) { return entry.second.empty(); });
  return run;
}

RunLog read_run_log(const std::string& path) {
  const fs::path file = fs::is_directory(path) ? fs::path(path) / "out.log" : fs::path(path);
  if (file != path && is_special_file(file)) fail(file.string(), " is not a regular file");
  RunLog run = parse_run_log(read_file(file));
  if (run.loss.empty() && run.evaluations.empty())
    fail(file.string(), " has no training steps and no evaluations. Name the folder of a run, or its log.");
  const bool is_in_run = file.filename() == "out.log";
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  run.name = (is_in_run ? folder : file).filename();
  if (const fs::path flags = folder / "params.txt"; is_in_run && is_file(flags)) {
    const std::string text = read_file(flags);
    for (const std::string_view line : split_lines(text)) add_flag(run, line);
  }
  return run;
}

}  // namespace diptych::report
