#include "base/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/log.h"

namespace diptych {
namespace {

constexpr double kSecondsBetweenRedraws = 0.1;
constexpr double kSecondsBetweenLines = 30;
constexpr int64_t kBarWidth = 20;

std::string clock_text(double seconds) {
  const auto whole = static_cast<long>(seconds);
  if (whole < 3600) return string_printf("%ld:%02ld", whole / 60, whole % 60);
  return string_printf("%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string label, int64_t total, std::string unit, int64_t done)
    : label_(std::move(label)),
      unit_(std::move(unit)),
      total_(total),
      done_at_start_(done),
      done_(done),
      on_terminal_(isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb") {}

Progress::~Progress() {
  if (on_terminal_) log::set_status("");
}

void Progress::finish(int64_t devices) const {
  const double seconds = since_start_.seconds();
  const int64_t count = done_ - done_at_start_;
  log::info(label_, ": ", count, " ", unit_,
            string_printf(" in %.2f s, %.1f samples/s per device", seconds,
                          static_cast<double>(count) / seconds / static_cast<double>(devices)));
}

void Progress::set(int64_t done) {
  done_ = done;
  if (since_shown_.seconds() < (on_terminal_ ? kSecondsBetweenRedraws : kSecondsBetweenLines)) return;
  since_shown_.restart();

  std::string bar;
  std::string counts = concat(done, " ", unit_);
  if (done <= total_ && done > done_at_start_) {
    const double left =
        since_start_.seconds() * static_cast<double>(total_ - done) / static_cast<double>(done - done_at_start_);
    const int64_t filled = kBarWidth * done / total_;
    bar = concat("[", std::string(filled, '='), std::string(kBarWidth - filled, ' '), "] ");
    counts = concat(done, "/", total_, " ", unit_, ", ", clock_text(left), " left");
  }
  if (on_terminal_) {
    log::set_status(concat(label_, " ", bar, counts).substr(0, terminal_width() - 1));
  } else {
    log::info(label_, ": ", counts);
  }
}

}  // namespace diptych
