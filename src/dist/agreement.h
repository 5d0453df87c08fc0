#pragma once

#include "base/error.h"
#include "dist/group.h"

// How ranks come to the same decision. All of these are collectives.
namespace diptych {

// Thrown on every rank at the same point, so they can still work together, to save for one.
class AgreedError : public Error {
 public:
  AgreedError(const std::string& message, int status) : Error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

// Likewise, when any rank has had a signal.
class Stopped : public Exit {
 public:
  explicit Stopped(int signal) : Exit(128 + signal) {}
};

// [rank][number]. Each rank gives as many.
std::vector<std::vector<int64_t>> all_gather_numbers(const Group& group, const std::vector<int64_t>& numbers);
std::string all_gather_string(const Group& group, std::string text);  // One after another.
std::vector<int64_t> broadcast_numbers(const Group& group, const std::vector<int64_t>& numbers, int64_t root = 0);
std::string broadcast_string(const Group& group, std::string text, int64_t root = 0);
bool all_reduce_or(const Group& group, bool is_so);

// The ranks on this machine that give the same `resource`, this one included.
int64_t ranks_sharing(const Group& group, const std::string& resource);

enum class Signals : uint8_t { kLeft, kHeeded };

// Runs `work`, which has no collectives. If it fails on any rank, throws the lowest such rank's error as an
// AgreedError. If signals are heeded and any rank has had one, throws Stopped whatever happened.
void together(const Group& group, const std::function<void()>& work, Signals signals = Signals::kLeft);

// The same for work that gives `count` numbers, which are gathered in the same exchange.
std::vector<std::vector<int64_t>> together(const Group& group, size_t count,
                                           const std::function<std::vector<int64_t>()>& work,
                                           Signals signals = Signals::kLeft);

// The same in two halves: the work is done when this returns, and its outcome is on its way.
std::function<std::vector<std::vector<int64_t>>()> start_together(const Group& group, size_t count,
                                                                  const std::function<std::vector<int64_t>()>& work,
                                                                  Signals signals);

// Runs `work` on rank 0 alone. The others do not count the wait as a stall, so `work` must bound its own.
void run_on_rank0(const Group& group, const std::function<void()>& work);

// Gives `work(0)` to `work(count - 1)` to every rank, with each worked out by one of them.
std::vector<int64_t> spread(const Group& group, int64_t count, const std::function<int64_t(int64_t)>& work);

// Fails unless every rank gives the same `settings`, one a line, and names the first that differs.
void check_same(const Group& group, const std::string& settings);

// Connects the ranks' devices, which must be of one kind, and tries the connection out.
void connect_devices(const Group& group, c10::Device device, const std::string& backend);

}  // namespace diptych
