#include "text/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/unicode.h"
#include "util/utf8.h"

namespace chorus::jinja {
namespace {

using Type = Token::Type;
constexpr size_t kNotFound = std::string_view::npos;

bool Skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

int DigitValue(char byte) {
  if (absl::ascii_isdigit(byte)) return byte - '0';
  return absl::ascii_isxdigit(byte) ? absl::ascii_tolower(byte) - 'a' + 10 : 16;
}

// Where the digits from `at` end. Single underscores may stand between them.
size_t SkipDigits(std::string_view text, size_t at, int base) {
  const auto is_digit = [&](size_t i) { return i < text.size() && DigitValue(text[i]) < base; };
  while (is_digit(at)) at += text.substr(at + 1).starts_with('_') && is_digit(at + 2) ? 2 : 1;
  return at;
}

// Where the float at the start of `text` ends; 0 if that is an integer.
size_t SkipFloat(std::string_view text) {
  const size_t whole = SkipDigits(text, 0, 10);
  size_t end = whole;
  if (text.substr(end).starts_with('.') && SkipDigits(text, end + 1, 10) > end + 1) {
    end = SkipDigits(text, end + 1, 10);
  }
  if (end + 1 < text.size() && absl::ascii_tolower(text[end]) == 'e') {
    const size_t digits = end + (text[end + 1] == '+' || text[end + 1] == '-' ? 2 : 1);
    if (SkipDigits(text, digits, 10) > digits) end = SkipDigits(text, digits, 10);
  }
  return end > whole ? end : 0;
}

// Reads what follows a backslash, as Python's unicode-escape codec does.
void DecodeEscape(std::string_view& text, std::string& out) {
  const auto read_code = [&](int base, size_t least, size_t most) {
    char32_t code = 0;
    size_t count = 0;
    for (; count < std::min(most, text.size()) && DigitValue(text[count]) < base; ++count) {
      code = code * base + DigitValue(text[count]);
    }
    if (count < least || code > 0x10FFFF) Fail("invalid escape in a string");
    if (code >= 0xD800 && code < 0xE000) FailUnsupported("a surrogate in a string");
    text.remove_prefix(count);
    AppendUtf8(code, out);
  };
  if (DigitValue(text[0]) < 8) return read_code(8, 1, 3);
  const std::string_view letter = TakeCharacter(text);
  if (letter == "x") return read_code(16, 2, 2);
  if (letter == "u") return read_code(16, 4, 4);
  if (letter == "U") return read_code(16, 8, 8);
  if (letter == "N") FailUnsupported("the escape \\N");
  if (const size_t at = std::string_view("\\'\"abfnrtv").find(letter); at != kNotFound) {
    out += "\\'\"\a\b\f\n\r\t\v"[at];
  } else if (letter.size() > 1) {
    out += EscapeCodePoint(CodePoint(letter));  // Jinja escapes the character before it decodes.
  } else if (letter != "\n") {
    out.append("\\").append(letter);
  }
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      const size_t opener = FindOpener();
      if (opener == kNotFound) {
        AddText(rest_);
        break;
      }
      const char kind = rest_[opener + 1];
      TakeTextBefore(opener, /*is_block=*/kind != '{');
      if (kind == '#') {
        SkipComment();
      } else if (kind == '%' && SkipBareTag("raw", rest_, /*trims=*/false)) {
        ReadRaw();
      } else {
        ReadTag(/*is_block=*/kind == '%');
      }
    }
    Add(Type::kEnd, "");
    return std::move(tokens_);
  }

 private:
  size_t Offset() const { return rest_.data() - source_.data(); }

  void UpdateLine() {
    line_ += static_cast<int>(std::count(source_.begin() + counted_, rest_.begin(), '\n'));
    counted_ = Offset();
  }

  void Add(Type type, std::string_view text) {
    tokens_.push_back({type, line_, std::string(text)});
  }

  void AddText(std::string_view text) {
    UpdateLine();
    if (!text.empty()) Add(Type::kText, text);
  }

  size_t FindOpener() const {
    for (size_t at = 0; (at = rest_.find('{', at)) != kNotFound && at + 1 < rest_.size(); ++at) {
      if (rest_[at + 1] == '{' || rest_[at + 1] == '%' || rest_[at + 1] == '#') return at;
    }
    return kNotFound;
  }

  // Adds the text before an opener, stripped as that asks, and moves past the opener.
  void TakeTextBefore(size_t opener, bool is_block) {
    std::string_view text = rest_.substr(0, opener);
    std::string_view inside = rest_.substr(opener + 2);
    if (Skip(inside, "-")) {
      text = StripTrailingSpace(text);
    } else if (!Skip(inside, "+") && is_block) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || Offset() == 0 || source_[Offset() - 1] == '\n';
      if (starts_line && StripLeadingSpace(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    AddText(text);
    rest_ = inside;
    UpdateLine();
  }

  // Moves past `closer` and the white space that it strips, if `text` starts with it.
  static bool SkipCloser(std::string_view closer, std::string_view& text, bool trims) {
    const bool has_sign = text.starts_with('-') || (trims && text.starts_with('+'));
    if (!text.substr(has_sign ? 1 : 0).starts_with(closer)) return false;
    const char first = text[0];
    text.remove_prefix(closer.size() + (has_sign ? 1 : 0));
    if (first == '-') text = StripLeadingSpace(text);
    if (!has_sign && trims) Skip(text, "\n");
    return true;
  }

  // Moves past the rest of a tag that holds only `name`, if `text` starts with that.
  static bool SkipBareTag(std::string_view name, std::string_view& text, bool trims) {
    std::string_view rest = StripLeadingSpace(text);
    if (!Skip(rest, name)) return false;
    rest = StripLeadingSpace(rest);
    if (!SkipCloser("%}", rest, trims)) return false;
    text = rest;
    return true;
  }

  void SkipComment() {
    size_t end = rest_.find("#}");
    if (end == kNotFound) Fail("a comment is never closed");
    if (end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+')) --end;
    rest_.remove_prefix(end);
    SkipCloser("#}", rest_, /*trims=*/true);
  }

  void ReadRaw() {
    for (size_t at = 0; (at = rest_.find("{%", at)) != kNotFound; ++at) {
      std::string_view after = rest_.substr(at + 2);
      if (!Skip(after, "-")) Skip(after, "+");
      if (!SkipBareTag("endraw", after, /*trims=*/true)) continue;
      TakeTextBefore(at, /*is_block=*/true);
      rest_ = after;
      return;
    }
    Fail("'raw' has no 'endraw'");
  }

  void ReadTag(bool is_block) {
    Add(is_block ? Type::kTagBegin : Type::kOutputBegin, is_block ? "{%" : "{{");
    const std::string_view closer = is_block ? "%}" : "}}";
    for (int brackets = 0;;) {
      rest_ = StripLeadingSpace(rest_);
      if (rest_.empty()) Fail("expected '", closer, "' before the end of the template");
      UpdateLine();
      if (brackets == 0 && SkipCloser(closer, rest_, /*trims=*/is_block)) break;
      const char first = rest_[0];
      if (absl::ascii_isdigit(first)) {
        ReadNumber();
      } else if (first == '\'' || first == '"') {
        ReadString();
      } else if (!ReadName()) {
        ReadSymbol();
        if (first == '(' || first == '[' || first == '{') ++brackets;
        if (first == ')' || first == ']' || first == '}') --brackets;
        if (brackets < 0) Fail("unexpected '", tokens_.back().text, "'");
      }
    }
    Add(is_block ? Type::kTagEnd : Type::kOutputEnd, closer);
  }

  void TakeToken(Type type, size_t length) {
    Add(type, rest_.substr(0, length));
    rest_.remove_prefix(length);
  }

  bool ReadName() {
    size_t length = 0;
    for (std::string_view rest = rest_; !rest.empty(); length = rest_.size() - rest.size()) {
      const char32_t next = CodePoint(TakeCharacter(rest));
      if (next != '_' && !IsLetter(next) && !IsDecimal(next)) break;
    }
    if (length > 0) TakeToken(Type::kName, length);
    return length > 0;
  }

  void ReadSymbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return TakeToken(Type::kSymbol, 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,;").find(rest_[0]) == kNotFound) {
      Fail("unexpected character '", TakeCharacter(rest_), "'");
    }
    TakeToken(Type::kSymbol, 1);
  }

  void ReadNumber() {
    const auto take_digits = [&](size_t length) {
      TakeToken(Type::kNumber, length);
      return absl::StrReplaceAll(tokens_.back().text, {{"_", ""}});
    };
    // `a.0.1` is two subscripts.
    if (const size_t length = source_[Offset() - 1] == '.' ? 0 : SkipFloat(rest_); length > 0) {
      double number = 0;
      if (!absl::SimpleAtod(take_digits(length), &number)) Fail("invalid number");
      tokens_.back().number = Value::Float(number);
      return;
    }
    const char mark = rest_.size() > 1 && rest_[0] == '0' ? absl::ascii_tolower(rest_[1]) : '\0';
    const int base = mark == 'x' ? 16 : (mark == 'o' ? 8 : (mark == 'b' ? 2 : 10));
    const size_t start = base == 10 ? 0 : 2;
    const size_t first_digit = start + (rest_.substr(start).starts_with('_') ? 1 : 0);
    const std::string digits = take_digits(SkipDigits(rest_, first_digit, base));
    uint64_t number = 0;
    const std::errc error =
        std::from_chars(digits.data() + start, digits.data() + digits.size(), number, base).ec;
    if (error == std::errc::result_out_of_range) FailUnsupported("an integer of more than 64 bits");
    if (error != std::errc() || (base == 10 && digits[0] == '0' && number > 0)) {
      Fail("invalid number '", digits, "'");
    }
    tokens_.back().number = Value::Int(number);
  }

  void ReadString() {
    const std::string_view quote = TakeCharacter(rest_);
    std::string text;
    while (!Skip(rest_, quote)) {
      if (rest_.size() < 2) Fail("a string is never closed");
      if (Skip(rest_, "\\")) {
        DecodeEscape(rest_, text);
      } else {
        text += TakeCharacter(rest_);
      }
    }
    Add(Type::kString, text);
  }

  const std::string_view source_;
  std::string_view rest_;
  int& line_;
  size_t counted_ = 0;  // line_ is the line of this offset
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source, int& line) {
  std::string text = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  line = 1;
  return Lexer(text, line).Run();
}

}  // namespace chorus::jinja
