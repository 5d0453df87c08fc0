#include "train/wandb.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/log.h"
#include "base/patience.h"
#include "base/resources.h"

namespace diptych {
namespace {

constexpr double kSecondsToImport = 300;  // A cluster's file system can make Python that slow.
constexpr double kSecondsToFinish = 60;
constexpr size_t kMaxUnsentBytes = 16 << 20;

std::string first_line(const Process& child) {
  std::string line;
  for (char c = 0; child.read(&c, 1) > 0 && c != '\n';) line += c;
  return line;
}

// The client takes up to 128 bytes, and none of these.
std::string as_id(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return std::string_view(":;,#?/\\'% ").find(c) != std::string::npos; }, '-');
  return name.substr(0, 128);
}

// Numbers as numbers, so that runs can be sorted and plotted by them.
Json as_config(const Params& params) {
  Json config = Json::object();
  for (const auto& [key, text] : params) {
    const Json parsed = Json::parse(text == "None" ? "null" : ascii_lower(text), nullptr, /*allow_exceptions=*/false);
    config[key] = parsed.is_number() || parsed.is_boolean() || parsed.is_null() ? parsed : Json(text);
  }
  return config;
}

}  // namespace

Wandb::Wandb(WandbOptions options) : options_(std::move(options)) {
  in_context("--report-to wandb needs the wandb package (pip install wandb) in the python3 on PATH", [&] {
    child_ =
        std::make_unique<Process>(std::vector<std::string>{"python3", "-c", std::string(resource("wandb_relay.py"))},
                                  Process::Link::kInputAndOutput, kSecondsToImport);
    if (const std::string line = first_line(*child_); line != "ready") fail(line.empty() ? "it ended at once" : line);
  });
}

void Wandb::start(const std::string& name, const std::string& id, const Params& params) {
  send({{"project", options_.project},
        {"notes", options_.notes},
        {"name", options_.run_name.empty() ? name : options_.run_name},
        {"id", as_id(id)},
        {"config", as_config(params)}});
}

void Wandb::log(const Json& values, int64_t step) { send({{"values", values}, {"step", step}}); }

void Wandb::finish(int status) {
  send({{"status", status}});
  for (Patience patience(kSecondsToFinish); child_ && !child_->status(); std::this_thread::sleep_for(Patience::kNap)) {
    if (unsent_.empty()) child_->close_input();
    flush();
    if (child_ && patience.runs_out()) give_up(concat("it has not finished in ", kSecondsToFinish, " seconds"));
  }
  if (child_ && child_->status() != 0) give_up(concat("it exited with status ", child_->wait()));
  child_.reset();
}

void Wandb::send(const Json& message) {
  if (!child_) return;
  unsent_ += message.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
  flush();
  if (unsent_.size() > kMaxUnsentBytes) give_up("it has stopped reading");
}

void Wandb::flush() try {
  if (!unsent_.empty()) unsent_.erase(0, child_->offer(unsent_));
} catch (const Error&) {
  give_up("it has died");
}

void Wandb::give_up(const std::string& reason) {
  log::warning("Nothing more goes to the wandb client: ", reason);
  child_.reset();
  unsent_.clear();
}

}  // namespace diptych
