// Receives XGrammar's errors and warnings, which it would otherwise stamp with the time and print.
#include <support/logging.h>

#include <stdexcept>

namespace xgrammar {

void LogFatalImpl(const std::string&, int, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string&, int, int, const std::string&) {}

}  // namespace xgrammar
