#include "util/console.h"

#include "absl/strings/str_cat.h"

namespace chorus {

void Console::Notice(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (!notices_.emplace(text).second) return;
  if (on_notice_) on_notice_(text);
  Line(absl::StrCat("notice: ", text));
}

std::string Console::ErrorLine(std::string_view text) {
  return absl::StrCat("chorus: error: ", text);
}

void Console::RowProblem(std::string_view text) {
  constexpr int kMostShown = 10;
  const std::lock_guard lock(mutex_);
  if (row_problems_ > kMostShown) return;
  Line(row_problems_++ < kMostShown ? text : "further skipped and error rows are not shown here");
}

void Console::Progress(double fraction, absl::FunctionRef<std::string()> describe) {
  const std::lock_guard lock(mutex_);
  if (progress_listener_) progress_listener_();
  ShowProgress(fraction, describe);
}

void Console::ListenToProgress(std::function<void()> listener) {
  const std::lock_guard lock(mutex_);
  progress_listener_ = std::move(listener);
}

}  // namespace chorus
