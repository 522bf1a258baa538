#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <string>

#include "text/tokenizer/regex_dialect.h"
#include "text/tokenizer/unicode.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

// Limits on the search for one match.
constexpr size_t kMaxBacktrackBytes = size_t{256} << 20;
constexpr size_t kBaseMatchSteps = 10'000'000;
constexpr size_t kMatchStepsPerByte = 64;

template <typename T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string ErrorText(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

// Searches one text. It starts with PCRE2's defaults, which cost nothing to set up.
class Search {
 public:
  Search(const pcre2_code* code, std::string_view text) : code_(code), text_(text) {}

  // Returns what pcre2_match does.
  int From(size_t offset) {
    if (data_ == nullptr) return PCRE2_ERROR_NOMEMORY;
    const int result = pcre2_match(code_, Units(text_), text_.size(), offset, PCRE2_NO_UTF_CHECK,
                                   data_.get(), context_.get());
    const bool cramped = result == PCRE2_ERROR_JIT_STACKLIMIT || result == PCRE2_ERROR_MATCHLIMIT;
    return cramped && context_ == nullptr && RaiseLimits() ? From(offset) : result;
  }

  Range match() const {
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return {offsets[0], offsets[1]};
  }

 private:
  bool RaiseLimits() {
    context_.reset(pcre2_match_context_create(nullptr));
    if (context_ == nullptr) return false;
    stack_.reset(pcre2_jit_stack_create(size_t{1} << 16, kMaxBacktrackBytes, nullptr));
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    const size_t steps = kBaseMatchSteps + kMatchStepsPerByte * text_.size();
    pcre2_set_match_limit(context_.get(), std::min<size_t>(steps, UINT32_MAX));
    return true;
  }

  const pcre2_code* code_;
  std::string_view text_;
  Handle<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Handle<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
  Handle<pcre2_match_context> context_{nullptr, pcre2_match_context_free};
};

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view source, uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(Units(source), source.size(), options | PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) return Invalid("cannot be compiled: ", ErrorText(error));
  // Where there is no JIT, the interpreter finds the same matches.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return Pattern(Handle<pcre2_code>(code, pcre2_code_free));
}

absl::StatusOr<Pattern> Pattern::Regex(std::string_view expression) {
  ASSIGN_OR_RETURN(const std::string translated, TranslateRegex(expression));
  return Compile(absl::StrCat("(*LF)(*LIMIT_HEAP=", kMaxBacktrackBytes >> 10, ")", translated),
                 PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE);
}

absl::StatusOr<Pattern> Pattern::Literal(std::string_view text) {
  return Compile(text, PCRE2_LITERAL);
}

absl::StatusOr<Pattern> Pattern::Of(const Component& step) {
  ASSIGN_OR_RETURN(const Component pattern, step.Member("pattern"));
  const bool is_regex = pattern.Find("Regex").has_value();
  ASSIGN_OR_RETURN(const std::string source, pattern.String(is_regex ? "Regex" : "String"));
  if (source.size() > kMaxPatternBytes) {
    return Invalid(pattern.name(), " is longer than the limit of ", kMaxPatternBytes, " bytes");
  }
  return Annotate(is_regex ? Regex(source) : Literal(source),
                  absl::StrCat(pattern.name(), " ", Quoted(source)));
}

absl::StatusOr<std::vector<Range>> Pattern::FindAll(std::string_view text) const {
  std::vector<Range> matches;
  if (text.empty()) return matches;
  Search search(code_.get(), text);
  for (size_t offset = 0; offset <= text.size();) {
    const int result = search.From(offset);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      return Invalid("the tokenizer's regular expression gave up on this text: ",
                     ErrorText(result));
    }
    const Range match = search.match();
    // An empty match that touches the match before it doesn't count.
    if (matches.empty() || match.end != matches.back().end) matches.push_back(match);
    offset = match.end;
    if (match.begin == match.end) {
      offset += std::max<size_t>(FirstCharacter(text.substr(offset)).size(), 1);
    }
  }
  return matches;
}

}  // namespace chorus::tokenization
