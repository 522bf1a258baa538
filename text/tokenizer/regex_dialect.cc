#include "text/tokenizer/regex_dialect.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/unicode.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Oniguruma counts ², ³, ¹, ¼, ½ and ¾ as word characters too, but only outside brackets.
constexpr std::string_view kLatinNumbers = R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})";

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  absl::StatusOr<std::string> Run() && {
    // Accept a bare option only at the start. Elsewhere, its scope differs between the two engines.
    Copy("(?i)");
    while (!rest_.empty()) {
      if (absl::ConsumePrefix(&rest_, "\\")) {
        RETURN_IF_ERROR(Escape());
      } else {
        RETURN_IF_ERROR(in_brackets_ ? InsideBrackets() : OutsideBrackets());
      }
    }
    return std::move(result_);
  }

 private:
  static absl::Status Refuse(std::string_view syntax) {
    return Unsupported("the syntax ", Quoted(syntax), " is not supported");
  }

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool Copy(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    result_ += Take(prefix.size());
    return true;
  }

  absl::Status InsideBrackets() {
    if (rest_.starts_with('[')) return Unsupported("nested brackets are not supported");
    if (rest_.starts_with("&&")) return Refuse("&&");
    in_brackets_ = !rest_.starts_with(']');
    result_ += Take(1);
    return absl::OkStatus();
  }

  absl::Status OutsideBrackets() {
    if (Copy("[")) {
      in_brackets_ = true;
      Copy("^");
      Copy("]");  // a "]" that comes first is a literal
      return absl::OkStatus();
    }
    if (rest_.starts_with('{')) return Interval();
    for (const std::string_view group : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (Copy(group)) return absl::OkStatus();
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) return Refuse(rest_.substr(0, 4));
    result_ += Take(1);
    return absl::OkStatus();
  }

  absl::Status Interval() {
    const size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || rest_[close] != '}' || close == 1) {
      absl::StrAppend(&result_, "\\", Take(1));
      return absl::OkStatus();
    }
    const std::string_view interval = Take(close + 1);
    // Oniguruma reads {n,m}+ and {n}? as a repeat of a repeat; PCRE2, as possessive and lazy.
    const bool exact = !absl::StrContains(interval, ',');
    if (rest_.starts_with('+') || (exact && rest_.starts_with('?'))) {
      return Refuse(absl::StrCat(interval, Take(1)));
    }
    absl::StrAppend(&result_, interval[1] == ',' && close > 2 ? "{0" : "{", interval.substr(1));
    return absl::OkStatus();
  }

  absl::Status Escape() {
    const std::string_view name = Take(FirstCharacter(rest_).size());
    if (name == "p" || name == "P") return Property(name == "P");
    if (name == "s" || name == "S") {
      // PCRE2's \s also matches U+180E.
      result_ += name == "s" ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (name == "w" && in_brackets_) {
      result_ += kWordCharacters;
    } else if ((name == "w" || name == "W") && !in_brackets_) {
      absl::StrAppend(&result_, name == "w" ? "[" : "[^", kWordCharacters, kLatinNumbers, "]");
    } else if (name == "v") {
      result_ += R"(\x{B})";
    } else if (name == "u") {
      absl::StrAppend(&result_, R"(\x{)", Take(4), "}");
    } else if (name == "x" && rest_.starts_with('{')) {
      absl::StrAppend(&result_, R"(\x)", Take(rest_.find('}')));
    } else if (name == "x" && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '7') {
      result_ += R"(\x)";  // from \x80 on, Oniguruma means a byte and PCRE2 a character
    } else if (name.empty() || !absl::ascii_isalnum(name[0]) ||
               absl::StrContains("tnrfaedDAzZ", name)) {
      absl::StrAppend(&result_, "\\", name);
    } else {
      return Refuse(absl::StrCat("\\", name));
    }
    return absl::OkStatus();
  }

  absl::Status Property(bool negated) {
    const size_t close = rest_.find('}');
    if (!rest_.starts_with('{') || close == std::string_view::npos) return Refuse(R"(\p)");
    std::string_view name = Take(close + 1).substr(1, close - 1);
    if (absl::ConsumePrefix(&name, "^")) negated = !negated;
    // A bare script name would mean Script_Extensions to PCRE2. Other long names fail to compile.
    const bool script = name.size() > 2 || absl::EqualsIgnoreCase(name, "Yi");
    absl::StrAppend(&result_, negated ? R"(\P{)" : R"(\p{)", script ? "sc:" : "", name, "}");
    return absl::OkStatus();
  }

  std::string_view rest_;
  std::string result_;
  bool in_brackets_ = false;
};

}  // namespace

absl::StatusOr<std::string> TranslateRegex(std::string_view pattern) {
  return Translator(pattern).Run();
}

}  // namespace chorus::tokenization
