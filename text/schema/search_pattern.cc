#include "text/schema/search_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "util/status.h"

namespace chorus::schema {
namespace {

constexpr uint32_t kMaxBacktrackKibibytes = 64 << 10;

// What \s and \S stand for, as the inside of a character class. PCRE2's own are neither of these.
constexpr std::string_view kEcmaSpace =
    R"(\t-\r\x20\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff)";
constexpr std::string_view kEcmaNonSpace =
    R"(\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e)"
    R"(\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\u{10ffff})";
constexpr std::string_view kPythonSpace =
    R"(\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000)";
constexpr std::string_view kPythonNonSpace =
    R"(\x00-\x08\x0e-\x1b!-\x84\x86-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e)"
    R"(\u2030-\u205e\u2060-\u2fff\u3001-\u{10ffff})";

bool StartsWithClassEscape(std::string_view text) {
  return text.size() >= 2 && text[0] == '\\' && absl::StrContains("dDsSwW", text[1]);
}

// `letter` is what follows the backslash.
absl::StatusOr<std::string> TranslateEscape(char letter, bool in_class, Reading reading) {
  const bool python = reading == Reading::kPython;
  if (letter == 's' || letter == 'S') {
    const std::string_view set = letter == 's' ? (python ? kPythonSpace : kEcmaSpace)
                                               : (python ? kPythonNonSpace : kEcmaNonSpace);
    return in_class ? std::string(set) : absl::StrCat("[", set, "]");
  }
  if (letter == 'v') return "\\x0b";
  if (letter == 'Z') return "\\z";
  if (absl::ascii_isalpha(letter) && !absl::StrContains("AbBcdDfknpPrtuwWxz", letter))
    return Invalid("the escape \\", std::string(1, letter), " is unknown");
  return std::string{'\\', letter};
}

// Respells what PCRE2 would understand differently.
absl::StatusOr<std::string> TranslateForPcre2(std::string_view source, Reading reading) {
  std::string result;
  bool in_class = false, after_class_escape = false;
  int depth = 0;
  for (size_t i = 0; i < source.size(); ++i) {
    const char c = source[i];
    const std::string_view rest = source.substr(i + 1);
    const bool follows_class_escape =
        std::exchange(after_class_escape, StartsWithClassEscape(source.substr(i)));
    if (c == '\\') {
      if (rest.empty()) return Invalid("it ends in a backslash");
      ASSIGN_OR_RETURN(const std::string escape, TranslateEscape(source[++i], in_class, reading));
      result += escape;
    } else if (in_class) {
      // Neither "[[:alpha:]]" nor "[\w-.]" is what PCRE2 takes it for.
      if (c == '[' || (c == '-' && (follows_class_escape || StartsWithClassEscape(rest))))
        result += '\\';
      result += c;
      in_class = c != ']';
    } else if (c == '.' && reading == Reading::kSpecification && !source.starts_with("(?s)")) {
      result += R"([^\n\r\u2028\u2029])";
    } else if (c == '{' && rest.starts_with(',') && reading == Reading::kSpecification) {
      result += "{0";  // Python's "{,n}", which nobody means as the text that ECMA-262 sees in it
    } else {
      in_class = c == '[';
      depth += static_cast<int>(c == '(') - static_cast<int>(c == ')');
      if (depth < 0) return Invalid("a closing parenthesis has no opening one");
      if (c == '(' && rest.starts_with('*')) return Invalid("a * has nothing to repeat");
      result += c;
      if (in_class && !rest.empty() && absl::StrContains(":.=", rest[0])) result += '\\';
    }
  }
  if (in_class) return Invalid("a [ is not closed");
  return result;
}

absl::StatusOr<std::shared_ptr<pcre2_code>> CompileReading(std::string_view source,
                                                           Reading reading) {
  ASSIGN_OR_RETURN(const std::string translated, TranslateForPcre2(source, reading));
  // PCRE2's limit on steps starts afresh at each place where it tries a match, so we give it one
  // place and let the pattern do the skipping.
  const std::string whole = absl::StrCat("(?s:.*?)(?:", translated, ")");
  const std::unique_ptr<pcre2_compile_context, void (*)(pcre2_compile_context*)> context(
      pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  if (context == nullptr) return absl::ResourceExhaustedError("out of memory");
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  pcre2_set_compile_extra_options(context.get(),
                                  PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
  // Its shortcut for repeats would do work that the limit doesn't count.
  const uint32_t options =
      PCRE2_UTF | PCRE2_NO_AUTO_POSSESS | PCRE2_ANCHORED | PCRE2_ALLOW_EMPTY_CLASS |
      (reading == Reading::kPython ? PCRE2_UCP : PCRE2_DOLLAR_ENDONLY | PCRE2_MATCH_UNSET_BACKREF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.data()), whole.size(),
                                   options, &error, &offset, context.get());
  if (code != nullptr) return std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return Invalid(message.data());
}

}  // namespace

absl::StatusOr<SearchPattern> SearchPattern::Compile(std::string_view source) {
  if (source.size() > kMaxSearchPatternBytes)
    return Invalid("it is longer than the limit of ", kMaxSearchPatternBytes, " bytes");
  SearchPattern pattern;
  pattern.source_ = source;
  for (const Reading reading : {Reading::kSpecification, Reading::kPython}) {
    ASSIGN_OR_RETURN(pattern.codes_[static_cast<int>(reading)], CompileReading(source, reading));
  }
  return pattern;
}

std::optional<bool> SearchPattern::Search(std::string_view text, Reading reading,
                                          int64_t& steps_left) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (data == nullptr || context == nullptr) return std::nullopt;
  pcre2_set_heap_limit(context.get(), kMaxBacktrackKibibytes);
  // PCRE2 doesn't say how many steps it took, so we pay for a limit and raise it as needed.
  for (int64_t limit = 16 + 2 * std::ssize(text); limit <= steps_left; limit *= 4) {
    steps_left -= limit;
    pcre2_set_match_limit(context.get(), std::min<int64_t>(limit, UINT32_MAX));
    const int result = pcre2_match(codes_[static_cast<int>(reading)].get(),
                                   reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()),
                                   text.size(), 0, 0, data.get(), context.get());
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
    if (result != PCRE2_ERROR_MATCHLIMIT) break;
  }
  return std::nullopt;
}

}  // namespace chorus::schema
