// Everything that a job says on standard error: lines, notices and progress.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace chorus {

// Control characters are shown as escapes, so that text from a row cannot steer the terminal. Any
// thread may call it.
class Console {
 public:
  // Only rank 0 speaks.
  explicit Console(bool speaks);
  // Says nothing, and hands each notice to `forward`.
  explicit Console(std::function<void(std::string_view)> forward);

  void Line(std::string_view text);
  // Says each notice once.
  void Notice(std::string_view text);
  void Error(std::string_view text);
  // Shows the first few; the output has them all.
  void RowProblem(std::string_view text);

  // A bar on a terminal, and a line every so often in a log. A negative `fraction` is unknown.
  // `describe` is called only when something is shown.
  void Progress(double fraction, absl::FunctionRef<std::string()> describe);
  void ClearProgress();
  // `listener` hears of each call of Progress, also on a rank that doesn't speak. It may be null.
  void ListenToProgress(std::function<void()> listener);

 private:
  std::recursive_mutex mutex_;
  std::function<void(std::string_view)> forward_;
  std::function<void()> progress_listener_;
  bool speaks_;
  bool terminal_;
  bool bar_shown_ = false;
  int row_problems_ = 0;
  std::chrono::steady_clock::time_point next_progress_;
  std::set<std::string, std::less<>> notices_;
};

// With control characters as escapes.
std::string Printable(std::string_view text);
// Likewise, but line breaks and tabs stay.
std::string PrintableLines(std::string_view text);

// "0.4 s", "3 min 05 s", "2 h 10 min".
std::string FormatDuration(double seconds);

// "1 row", "2 rows".
std::string Counted(int64_t count, std::string_view noun);

}  // namespace chorus
