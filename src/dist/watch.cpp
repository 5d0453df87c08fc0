#include "dist/watch.h"

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <map>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/log.h"
#include "base/patience.h"

namespace diptych {
namespace {

constexpr double kRollCallSeconds = 2;
constexpr std::chrono::seconds kVerdictTime{6};  // The roll call, and rank 0's wait for the others to hear its result.
constexpr double kSecondsToHeed = 10;
constexpr size_t kRanksListed = 8;

// Rank to whether it is waiting.
using Roll = std::map<int64_t, bool>;

template <class Done>
void poll_briefly(const Done& done) {
  for (Patience patience(kRollCallSeconds); !done() && !patience.runs_out();)
    std::this_thread::sleep_for(Patience::kNap);
}

}  // namespace

struct Watch::State {
  c10::intrusive_ptr<c10d::Store> listening;
  c10::intrusive_ptr<c10d::Store> speaking;
  int64_t rank = 0;
  std::vector<std::string> hosts;
  std::atomic<bool> waiting = false;
  std::atomic<bool> exits_if_unheeded = false;
  std::atomic<bool> is_heeded = false;
  std::shared_ptr<void> exit_holds = std::make_shared<char>();

  std::mutex mutex;
  std::condition_variable judged;
  std::optional<std::string> verdict;  // Empty text if all is well.

  std::string name(int64_t which) const { return concat("rank ", which, " on ", hosts[which]); }
  std::string store_is_lost() const { return name(0) + " has died or is frozen"; }

  Roll call_roll() const {
    const std::string answer = concat(rank, waiting ? "w " : "b ");
    listening->append("roll", {answer.begin(), answer.end()});
    Roll roll;
    poll_briefly([&] {
      const std::string answers = listening->get_to_str("roll");
      for (const std::string_view word : split(trim(answers), " ")) {
        roll[parse_int(word.substr(0, word.size() - 1)).value_or(0)] = word.ends_with('w');
      }
      return roll.size() == hosts.size();
    });
    // The store goes with rank 0.
    listening->add("heard", 1);
    if (rank == 0) poll_briefly([&] { return listening->add("heard", 0) >= std::ssize(roll); });
    return roll;
  }

  std::string judge(Trouble trouble, const std::string& message, const Roll& roll) const {
    if (trouble == Trouble::kOwnError) return message;
    std::vector<std::string> silent;
    std::vector<std::string> busy;
    for (int64_t other = 0; other < std::ssize(hosts); ++other) {
      if (!roll.contains(other) || !roll.at(other)) (roll.contains(other) ? busy : silent).push_back(name(other));
    }
    if (!silent.empty()) return concat(join_some(silent, kRanksListed), " has died or is frozen: ", message);
    if (trouble != Trouble::kTimeout || busy.empty()) return message;
    std::string stalled = concat(join_some(busy, kRanksListed), " has stalled: ", message);
    if (roll.at(rank)) return stalled;
    log::fatal(stalled);
    std::_Exit(1);  // The thread that could end this process in order is the one that is stuck.
  }

  // The first reason stands. Storing it so wakes nobody, which takes a key of its own.
  void sound(const std::string& alarm) const {
    speaking->compareSet("reason", "", alarm);
    speaking->set("alarm", "1");
  }

  std::string await_alarm() const {
    while (true) {
      try {
        listening->wait({"alarm"}, std::chrono::days(1));
        return listening->get_to_str("reason");
      } catch (const c10::DistStoreError&) {
        continue;  // The day is over. A store that has gone throws another kind.
      }
    }
  }

  std::string listen() const try {
    const std::string alarm = await_alarm();
    const auto trouble = static_cast<Trouble>(alarm.at(0));
    if (trouble != Trouble::kNone) return judge(trouble, alarm.substr(1), call_roll());
    listening->add("left", 1);
    if (rank == 0) poll_briefly([&] { return listening->add("left", 0) >= std::ssize(hosts); });
    return {};
  } catch (const std::exception&) {
    return store_is_lost();
  }

  void enforce(const std::string& found) const {
    if (found.empty() || !exits_if_unheeded) return;
    for (Patience patience(kSecondsToHeed); !is_heeded; std::this_thread::sleep_for(Patience::kNap)) {
      if (!patience.runs_out() || exit_holds.use_count() > 1) continue;
      log::fatal(found);
      std::_Exit(1);
    }
  }
};

Watch::Watch(c10::intrusive_ptr<c10d::Store> listening, c10::intrusive_ptr<c10d::Store> speaking, int64_t rank,
             std::vector<std::string> hosts)
    : state_(std::make_shared<State>(std::move(listening), std::move(speaking), rank, std::move(hosts))),
      listener_([state = state_] {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, nullptr);
        const std::string verdict = state->listen();
        {
          const std::scoped_lock lock(state->mutex);
          state->verdict = verdict;
        }
        state->judged.notify_all();
        state->enforce(verdict);
      }) {}

Watch::~Watch() {
  if (listener_.joinable()) listener_.detach();
}

void Watch::set_waiting(bool waiting) { state_->waiting = waiting; }

void Watch::check() const {
  const std::scoped_lock lock(state_->mutex);
  if (!state_->verdict || state_->verdict->empty()) return;
  state_->is_heeded = true;
  throw LostRank(*state_->verdict);
}

void Watch::exit_if_unheeded() { state_->exits_if_unheeded = true; }

std::shared_ptr<void> Watch::put_off_exit() const { return state_->exit_holds; }

std::string Watch::raise(Trouble trouble, const std::string& message) {
  set_waiting(true);
  const std::string alarm = concat(static_cast<char>(trouble),
                                   trouble == Trouble::kOwnError ? state_->name(state_->rank) + ": " : "", message);
  std::thread([state = state_, alarm] {
    try {
      state->sound(alarm);
    } catch (const std::exception&) {
      return;  // The listener finds the store gone too.
    }
  }).detach();
  return await_verdict();
}

void Watch::close() {
  if (state_->rank == 0) state_->sound({static_cast<char>(Trouble::kNone)});
  await_verdict();
}

std::string Watch::await_verdict() {
  state_->is_heeded = true;
  std::unique_lock lock(state_->mutex);
  if (state_->judged.wait_for(lock, kVerdictTime, [this] { return state_->verdict.has_value(); }) &&
      listener_.joinable()) {
    listener_.join();
  }
  return state_->verdict.value_or(state_->store_is_lost());
}

}  // namespace diptych
