// Where the library says what it is doing: lines, notices, errors and progress.
#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace chorus {

// This class prints nothing. The command's subclass, Terminal, does. Any thread may call it.
class Console {
 public:
  Console() = default;
  explicit Console(std::function<void(std::string_view)> on_notice)
      : on_notice_(std::move(on_notice)) {}
  virtual ~Console() = default;

  virtual void Line(std::string_view /*text*/) {}
  // Something that the user may want to change. Each distinct notice is given once.
  void Notice(std::string_view text);
  // An error that all ranks know of, which only rank 0 prints.
  void Error(std::string_view text) { Line(ErrorLine(text)); }
  // An error that may never reach rank 0, so the rank that has it prints it.
  virtual void Alarm(std::string_view /*text*/) {}
  // Why a row failed. Only the first few are shown; the output has them all.
  void RowProblem(std::string_view text);

  // A negative `fraction` is unknown. `describe` is called only when something is shown.
  void Progress(double fraction, absl::FunctionRef<std::string()> describe);
  virtual void ClearProgress() {}
  // `listener` hears of each call of Progress, also where nothing is printed. It may be null.
  void ListenToProgress(std::function<void()> listener);

 protected:
  static std::string ErrorLine(std::string_view text);
  std::recursive_mutex& mutex() { return mutex_; }
  // Called with the mutex held.
  virtual void ShowProgress(double /*fraction*/, absl::FunctionRef<std::string()> /*describe*/) {}

 private:
  std::recursive_mutex mutex_;
  std::function<void(std::string_view)> on_notice_;
  std::function<void()> progress_listener_;
  int row_problems_ = 0;
  std::set<std::string, std::less<>> notices_;
};

}  // namespace chorus
