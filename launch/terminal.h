// The command's console: standard error, with a progress bar where that is a terminal.
#pragma once

#include <chrono>

#include "util/console.h"

namespace chorus {

// Control characters are shown as escapes.
class Terminal final : public Console {
 public:
  // `speaks` is true on rank 0. The other ranks print nothing but alarms.
  explicit Terminal(bool speaks);

  void Line(std::string_view text) override;
  void Alarm(std::string_view text) override;
  void ClearProgress() override;

 private:
  void ShowProgress(double fraction, absl::FunctionRef<std::string()> describe) override;

  const bool speaks_;
  const bool has_bar_;  // false if stderr is no terminal; then progress is logged as lines
  bool bar_shown_ = false;
  std::chrono::steady_clock::time_point next_progress_;
};

}  // namespace chorus
