#pragma once

#include "base/json.h"
#include "io/process.h"
#include "train/options.h"

namespace diptych {

// Logs to Weights & Biases through its own client, in a Python child. Only the constructor fails, and only `finish`
// waits: whatever becomes of the child costs a warning.
class Wandb {
 public:
  // Fails if there is no client.
  explicit Wandb(WandbOptions options);

  void start(const std::string& name, const std::string& id, const Params& params);
  void log(const Json& values, int64_t step);
  void finish(int status);

 private:
  void send(const Json& message);
  void flush();
  void give_up(const std::string& reason);

  WandbOptions options_;
  std::unique_ptr<Process> child_;
  std::string unsent_;
};

}  // namespace diptych
