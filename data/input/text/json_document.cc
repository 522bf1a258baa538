#include <utility>

#include "data/input/text/text_rows.h"
#include "util/json.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus {
namespace {

// Splits the document by tracking only brackets and quotes, so any other syntax error fails just
// its own row.
class JsonDocumentRows final : public RowSource {
 public:
  explicit JsonDocumentRows(TextStream stream) : stream_(std::move(stream)) {}

  absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) override {
    for (;;) {
      if (!in_value_) RETURN_IF_ERROR(SkipToValue());
      if (in_value_ && ScanValue()) return TakeValue();
      if (stream_.at_end()) break;
      ASSIGN_OR_RETURN(const bool came, stream_.Fill(wait));
      if (!came) return std::nullopt;
    }
    if (in_value_) return Problem(value_line_, "the value that starts here never ends");
    if (part_ == Part::kInArray) return Problem(line_, "the file ends before its array does");
    done_ = true;
    return std::nullopt;
  }

  bool done() const override { return done_; }
  std::optional<double> FractionRead() const override { return stream_.FractionRead(); }

 private:
  enum class Part { kStart, kInArray, kAfterArray, kAmongObjects };

  absl::Status Problem(int64_t line, std::string_view cause) const {
    return Invalid(stream_.name(), " line ", line, ": ", cause);
  }

  void CountLine(char byte) {
    if (byte == '\r' || (byte == '\n' && previous_ != '\r')) ++line_;
    previous_ = byte;
  }

  absl::Status SkipToValue() {
    for (const char byte : stream_.text()) {
      if (byte == '[' && part_ == Part::kStart) {
        part_ = Part::kInArray;
      } else if (byte == ']' && part_ == Part::kInArray) {
        part_ = Part::kAfterArray;
      } else if (!absl::ascii_isspace(byte) && byte != ',') {
        if (part_ == Part::kStart) part_ = Part::kAmongObjects;
        if (part_ == Part::kAfterArray) {
          return Problem(line_,
                         "there is more after the end of the JSON array; a row of JSON Lines is "
                         "an object, such as {\"messages\": [...]}");
        }
        if (byte == '}' || (part_ == Part::kAmongObjects && byte != '{'))
          return Problem(line_, "expected a JSON object");
        in_value_ = true;
        value_line_ = line_;
        break;
      }
      CountLine(byte);
      stream_.Consume(1);
    }
    return absl::OkStatus();
  }

  // Advances `scanned_`, and returns true once it reaches the end of the value.
  bool ScanValue() {
    for (const char byte : stream_.text().substr(scanned_)) {
      const bool closes = byte == '}' || byte == ']';
      if (!in_string_ && depth_ == 0 && (closes || byte == ',')) return true;  // a number or word
      ++scanned_;
      CountLine(byte);
      if (in_string_) {
        in_string_ = escaped_ || byte != '"';
        escaped_ = !escaped_ && byte == '\\';
        if (!in_string_ && depth_ == 0) return true;
      } else if (closes) {
        if (--depth_ == 0) return true;
      } else {
        in_string_ = byte == '"';
        depth_ += static_cast<int>(byte == '{' || byte == '[');
      }
    }
    too_long_ = too_long_ || scanned_ > kMaxRowBytes;
    if (too_long_) stream_.Consume(std::exchange(scanned_, 0));
    return false;
  }

  SourceRow TakeValue() {
    SourceRow row{.number = value_line_};
    if (std::exchange(too_long_, false) || scanned_ > kMaxRowBytes) {
      row.error = RowTooLong();
    } else {
      row.text = JsonOnOneLine(stream_.text().substr(0, scanned_));
    }
    stream_.Consume(std::exchange(scanned_, 0));
    in_value_ = false;
    stream_.FinishRow();
    UnquoteIfString(row);
    return row;
  }

  TextStream stream_;
  Part part_ = Part::kStart;
  int64_t line_ = 1;
  char previous_ = 0;
  bool done_ = false;

  bool in_value_ = false;
  int64_t value_line_ = 0;
  size_t scanned_ = 0;
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool too_long_ = false;
};

}  // namespace

bool UnquoteIfString(SourceRow& row) {
  const std::string_view text = StripSpace(row.text);
  if (!text.starts_with('"') || !ParseJson(text).ok()) return false;
  row.kind = RowKind::kPlain;
  row.text = UnquoteJson(text);
  return true;
}

std::unique_ptr<RowSource> ReadJsonDocument(TextStream stream) {
  return std::make_unique<JsonDocumentRows>(std::move(stream));
}

}  // namespace chorus
