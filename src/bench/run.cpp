#include "bench/run.h"

#include <algorithm>
#include <csignal>

#include "base/signals.h"

namespace diptych::bench {
namespace {

constexpr size_t kMostLineBytes = 1 << 20;
constexpr size_t kMostQuotedBytes = 400;
constexpr std::array kStreams{Stream::kOutput, Stream::kErrors};

}  // namespace

Run::Run(const Benchmark& benchmark, const Command& command, Reader reader)
    : timeout_(benchmark.timeout),
      reader_(std::move(reader)),
      logs_{
          {{File(command.logs / "stdout", File::Mode::kAppend)}, {File(command.logs / "stderr", File::Mode::kAppend)}}},
      tree_(command.words, benchmark.environment, benchmark.location) {}

void Run::take_line(Stream stream) {
  Log& log = logs_.at(static_cast<size_t>(stream));
  if (!trim(log.unfinished).empty()) {
    reader_(stream, log.unfinished);
    log.last_line = trim(log.unfinished).substr(0, kMostQuotedBytes);
  }
  log.unfinished.clear();
}

void Run::read(bool wait) {
  const std::array<std::string, 2> bytes = tree_.read(wait);
  for (size_t i = 0; i < bytes.size(); ++i) {
    logs_[i].file.write(bytes[i]);
    for (const char byte : bytes[i]) {
      const bool ends_line = byte == '\n' || byte == '\r';
      if (!ends_line) logs_[i].unfinished += byte == '\0' ? ' ' : byte;  // It would cut a message short.
      if (ends_line || logs_[i].unfinished.size() == kMostLineBytes) take_line(kStreams[i]);
    }
  }
}

std::string Run::last_words() const {
  const Log& log = logs_[1].last_line.empty() ? logs_[0] : logs_[1];
  return log.last_line.empty() ? "" : concat(": ", log.last_line, " (see ", log.file.path().string(), ")");
}

void Run::check_time() {
  if (stop_signal() == 0 && earlier_seconds_ + watch_.seconds() <= timeout_) return;
  tree_.ask_to_end();
  read(/*wait=*/false);
  if (stop_signal() != 0) throw Exit(128 + stop_signal());
  fail("timed out after ", timeout_, " seconds");
}

bool Run::has_ended() {
  const std::optional<int> status = tree_.status();
  if (!status) return false;
  read(/*wait=*/false);
  for (const Stream stream : kStreams) take_line(stream);
  if (*status != 0) fail("exited with status ", *status, last_words());
  return true;
}

double Run::finish() {
  while (!has_ended()) {
    check_time();
    read(/*wait=*/true);
  }
  return watch_.seconds();
}

double Run::take_turn(const std::function<bool()>& is_over) {
  if (is_frozen_) {
    watch_.restart();
    tree_.send(SIGCONT);
  }
  while (!is_over()) {
    if (has_ended() && !is_over()) fail("ended before its turns were over, so give it more steps", last_words());
    check_time();
    read(/*wait=*/!is_over());
  }
  tree_.send(SIGSTOP);
  const double seconds = watch_.seconds();
  tree_.freeze();
  is_frozen_ = true;
  earlier_seconds_ += seconds;
  peak_memory_ = std::max(peak_memory_, tree_.peak_memory());
  if (!has_ended()) read(/*wait=*/false);  // Steps that ended before it froze belong to this turn.
  return seconds;
}

}  // namespace diptych::bench
