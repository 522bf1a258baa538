#include "text/reply/python_calls.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "text/reply/python_values.h"
#include "util/status.h"

namespace chorus::reply {
namespace {

// Both are transformers' limits.
constexpr int kMaxLiteralDepth = 100;
constexpr int64_t kMaxExactInteger = (int64_t{1} << 53) - 1;

class CallListParser {
 public:
  // With `in_lines`, there are no brackets around the calls, and no commas between them.
  CallListParser(std::string_view text, bool in_lines) : text_(text), in_lines_(in_lines) {}

  absl::StatusOr<Json> Parse() {
    Json calls = Json::array();
    const auto read_call = [&]() -> absl::Status {
      const std::string_view name = Name();
      if (name.empty()) return Error("expected a function's name");
      ASSIGN_OR_RETURN(Json arguments, Members('(', ')', 0));
      calls.push_back({{"name", name}, {"arguments", std::move(arguments)}});
      return absl::OkStatus();
    };
    if (!in_lines_) RETURN_IF_ERROR(Sequence('[', ']', read_call));
    for (SkipSpace(); at_ < text_.size(); SkipSpace()) {
      if (!in_lines_) return Error("text follows the list");
      RETURN_IF_ERROR(read_call());
    }
    return calls;
  }

 private:
  absl::Status Error(std::string_view cause) const {
    return Invalid("not a list of Python calls at byte ", at_ + 1, " (", cause, ")");
  }
  char Peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : 0; }
  void SkipSpace() { at_ = std::min(text_.find_first_not_of(" \t\n\r", at_), text_.size()); }
  bool Take(char wanted) {
    SkipSpace();
    if (Peek() != wanted) return false;
    ++at_;
    return true;
  }
  absl::Status Expect(char wanted) {
    return Take(wanted) ? absl::OkStatus() : Error(absl::StrFormat("expected '%c'", wanted));
  }

  absl::Status Sequence(char open, char close, absl::FunctionRef<absl::Status()> read_item) {
    RETURN_IF_ERROR(Expect(open));
    for (bool first = true; !Take(close); first = false) {
      if (!first) RETURN_IF_ERROR(Expect(','));
      RETURN_IF_ERROR(read_item());
    }
    return absl::OkStatus();
  }

  // A call's (key=value, …) or a dict's {"key": value, …}.
  absl::StatusOr<Json> Members(char open, char close, int depth) {
    ObjectBuilder members;
    RETURN_IF_ERROR(Sequence(open, close, [&]() -> absl::Status {
      std::string key;
      if (open == '{') {
        ASSIGN_OR_RETURN(key, String());
      } else if (key = Name(); key.empty()) {
        return Error("expected an argument's name");
      }
      if (members.Has(key)) return Error("a name is repeated");
      RETURN_IF_ERROR(Expect(open == '{' ? ':' : '='));
      ASSIGN_OR_RETURN(members[key], Value(depth));
      return absl::OkStatus();
    }));
    return std::move(members).Finish();
  }

  // Words joined by '-' or '.'. Empty if there is none.
  std::string_view Name() {
    const auto in_word = [](char byte) { return absl::ascii_isalnum(byte) || byte == '_'; };
    SkipSpace();
    const size_t start = at_;
    if (!in_word(Peek()) || absl::ascii_isdigit(Peek())) return "";
    while (in_word(Peek()) || ((Peek() == '-' || Peek() == '.') && in_word(Peek(1)))) ++at_;
    return text_.substr(start, at_ - start);
  }

  // The escapes are JSON's and \', so the string is respelled for the JSON parser.
  absl::StatusOr<std::string> String() {
    SkipSpace();
    const char quote = Peek();
    if (quote != '"' && quote != '\'') return Error("expected a string");
    std::string json = "\"";
    for (++at_; Peek() != quote; ++at_) {
      const char byte = Peek();
      if (at_ >= text_.size() || byte == '\n' || byte == '\r') return Error("a string doesn't end");
      if (byte == '\\') {
        ++at_;
        if (Peek() != '\'') json += '\\';
        json += Peek();
      } else if (byte == '"' || absl::ascii_iscntrl(byte)) {
        absl::StrAppendFormat(&json, "\\u%04x", byte);
      } else {
        json += byte;
      }
    }
    ++at_;
    const absl::StatusOr<Json> value = ParseJson(json + '"');
    if (!value.ok()) return Error("a string has a bad escape");
    return value->get<std::string>();
  }

  absl::StatusOr<Json> Number() {
    const size_t start = at_;
    at_ = std::min(text_.find_first_not_of("+-.0123456789eE", at_), text_.size());
    absl::StatusOr<Json> value = LoadJsonValue(text_.substr(start, at_ - start));
    if (!value.ok()) return Error("a bad number");
    const bool exact =
        value->is_number_float() ||
        (value->is_number() && std::abs(value->get<double>()) <= double{kMaxExactInteger});
    if (!exact && !in_lines_) return Error("an integer has more than 53 bits");
    return value;
  }

  absl::StatusOr<Json> Value(int depth) {
    SkipSpace();
    const char first = Peek();
    if (first == '"' || first == '\'') {
      ASSIGN_OR_RETURN(std::string text, String());
      return Json(std::move(text));
    }
    if (first == '-' || absl::ascii_isdigit(first)) return Number();
    if ((first == '[' || first == '{') && depth >= kMaxLiteralDepth)
      return Error(absl::StrCat("nested more than ", kMaxLiteralDepth, " levels deep"));
    if (first == '{') return Members('{', '}', depth + 1);
    if (first == '[') {
      Json items = Json::array();
      RETURN_IF_ERROR(Sequence('[', ']', [&]() -> absl::Status {
        ASSIGN_OR_RETURN(items.emplace_back(), Value(depth + 1));
        return absl::OkStatus();
      }));
      return items;
    }
    const std::string_view word = Name();
    if (word == "True" || word == "true") return Json(true);
    if (word == "False" || word == "false") return Json(false);
    if (word == "None" || word == "null") return Json();
    return Error("expected a value");
  }

  std::string_view text_;
  bool in_lines_;
  size_t at_ = 0;
};

}  // namespace

absl::StatusOr<Json> ParsePythonCalls(std::string_view text) {
  return CallListParser(text, /*in_lines=*/false).Parse();
}

absl::StatusOr<Json> ParsePythonCallLines(std::string_view text) {
  return CallListParser(text, /*in_lines=*/true).Parse();
}

}  // namespace chorus::reply
