#include "text/grammar/program/xgrammar_log.h"

#include <support/logging.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace chorus::grammars {
namespace {

std::string first_warning;

}  // namespace

std::string TakeWarning() { return std::exchange(first_warning, {}); }

}  // namespace chorus::grammars

namespace xgrammar {

void LogFatalImpl(const std::string& /*file*/, int /*lineno*/, const std::string& message) {
  // A failed check starts with its condition in C++, which tells a user nothing.
  constexpr std::string_view kEndOfCondition = ") is false: ";
  const size_t end = message.find(kEndOfCondition);
  const bool has_reason = message.starts_with("Check failed: ") && end != std::string::npos &&
                          end + kEndOfCondition.size() < message.size();
  throw std::runtime_error(has_reason ? message.substr(end + kEndOfCondition.size()) : message);
}

void LogMessageImpl(const std::string& /*file*/, int /*lineno*/, int level,
                    const std::string& message) {
  std::string& warning = chorus::grammars::first_warning;
  if (level == XGRAMMAR_LOG_LEVEL_WARNING && warning.empty()) warning = message;
}

}  // namespace xgrammar
