#include "launch/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "util/display.h"

namespace chorus {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kBarInterval(100);
constexpr std::chrono::seconds kFirstLogLine(5);
constexpr std::chrono::seconds kLogInterval(30);
constexpr std::string_view kEraseLine = "\r\x1b[K";

void Print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

size_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Terminal::Terminal(bool speaks)
    : speaks_(speaks),
      has_bar_(isatty(STDERR_FILENO) != 0),
      next_progress_(Clock::now() + (has_bar_ ? Clock::duration() : kFirstLogLine)) {}

void Terminal::Line(std::string_view text) {
  if (!speaks_) return;
  const std::lock_guard lock(mutex());
  ClearProgress();
  Print(Printable(text) + "\n");
}

// It takes no lock, as the thread that holds it may be the one that is stuck.
void Terminal::Alarm(std::string_view text) { Print(Printable(ErrorLine(text)) + "\n"); }

void Terminal::ShowProgress(double fraction, absl::FunctionRef<std::string()> describe) {
  if (!speaks_ || Clock::now() < next_progress_) return;
  next_progress_ = Clock::now() + (has_bar_ ? kBarInterval : kLogInterval);
  std::string text = Printable(describe());
  fraction = std::min(fraction, 1.0);
  if (fraction >= 0) text = absl::StrFormat("%3d%%  %s", static_cast<int>(100 * fraction), text);
  if (!has_bar_) return Line("progress: " + text);

  constexpr int kBarWidth = 16;
  if (fraction >= 0) {
    const auto filled = static_cast<int>(fraction * kBarWidth);
    text = absl::StrCat("[", std::string(filled, '#'), std::string(kBarWidth - filled, '.'), "] ",
                        text);
  }
  Print(absl::StrCat(kEraseLine, text.substr(0, TerminalWidth() - 1)));
  bar_shown_ = true;
}

void Terminal::ClearProgress() {
  const std::lock_guard lock(mutex());
  if (bar_shown_) Print(kEraseLine);
  bar_shown_ = false;
}

}  // namespace chorus
