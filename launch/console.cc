#include "launch/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kBarInterval(100);
constexpr std::chrono::seconds kFirstLogLine(5);
constexpr std::chrono::seconds kLogInterval(30);
constexpr int kRowProblemsShown = 10;
constexpr std::string_view kEraseLine = "\r\x1b[K";

void Print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

size_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const DecodedChar next = DecodeUtf8(text);
    if (next.code_point < 0x20 || (next.code_point >= 0x7F && next.code_point < 0xA0)) {
      absl::StrAppendFormat(&shown, "\\u%04x", static_cast<uint32_t>(next.code_point));
    } else {
      AppendUtf8(next.code_point, shown);
    }
    text.remove_prefix(next.length);
  }
  return shown;
}

Console::Console(bool speaks)
    : speaks_(speaks),
      terminal_(isatty(STDERR_FILENO) != 0),
      next_progress_(Clock::now() + (terminal_ ? Clock::duration() : kFirstLogLine)) {}

Console::Console(std::function<void(std::string_view)> forward) : Console(/*speaks=*/false) {
  forward_ = std::move(forward);
}

void Console::Line(std::string_view text) {
  if (!speaks_) return;
  const std::lock_guard lock(mutex_);
  ClearProgress();
  Print(Printable(text) + "\n");
}

void Console::Notice(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (!notices_.emplace(text).second) return;
  if (forward_) forward_(text);
  Line(absl::StrCat("notice: ", text));
}

void Console::Error(std::string_view text) { Line(absl::StrCat("chorus: error: ", text)); }

void Console::RowProblem(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (row_problems_ > kRowProblemsShown) return;
  Line(row_problems_++ < kRowProblemsShown ? text
                                           : "further skipped and error rows are not shown here");
}

void Console::Progress(double fraction, absl::FunctionRef<std::string()> describe) {
  const std::lock_guard lock(mutex_);
  if (progress_listener_) progress_listener_();
  if (!speaks_ || Clock::now() < next_progress_) return;
  next_progress_ = Clock::now() + (terminal_ ? kBarInterval : kLogInterval);
  std::string text = Printable(describe());
  fraction = std::min(fraction, 1.0);
  if (fraction >= 0) text = absl::StrFormat("%3d%%  %s", static_cast<int>(100 * fraction), text);
  if (!terminal_) return Line("progress: " + text);

  constexpr int kBarWidth = 16;
  if (fraction >= 0) {
    const auto filled = static_cast<int>(fraction * kBarWidth);
    text = absl::StrCat("[", std::string(filled, '#'), std::string(kBarWidth - filled, '.'), "] ",
                        text);
  }
  Print(absl::StrCat(kEraseLine, text.substr(0, TerminalWidth() - 1)));
  bar_shown_ = true;
}

void Console::ClearProgress() {
  const std::lock_guard lock(mutex_);
  if (bar_shown_) Print(kEraseLine);
  bar_shown_ = false;
}

void Console::ListenToProgress(std::function<void()> listener) {
  const std::lock_guard lock(mutex_);
  progress_listener_ = std::move(listener);
}

std::string PrintableLines(std::string_view text) {
  std::string shown;
  for (size_t end = 0; (end = text.find_first_of("\n\t")) != text.npos; text.remove_prefix(end + 1))
    absl::StrAppend(&shown, Printable(text.substr(0, end)), text.substr(end, 1));
  return shown + Printable(text);
}

std::string FormatDuration(double seconds) {
  if (seconds < 60) return absl::StrFormat("%.1f s", seconds);
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 3600) return absl::StrFormat("%d min %02d s", whole / 60, whole % 60);
  return absl::StrFormat("%d h %02d min", whole / 3600, whole / 60 % 60);
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace chorus
