#include "launch/input/row_reader.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launch/file_names.h"
#include "runtime/util/status.h"

namespace chorus {
namespace {

using std::chrono::milliseconds;

constexpr std::string_view kBuiltInPrompt = "Once upon a time";
constexpr milliseconds kLongWait(60'000);
// Bounds on the preview, and on the search for a JSON row.
constexpr size_t kRowsAhead = 1000;
constexpr size_t kBytesAhead = size_t{1} << 20;

void MakePlain(std::string_view prompt, InputRow& row) {
  if (const size_t at = std::min(FindInvalidUtf8(prompt), prompt.find('\0'));
      at != std::string::npos) {
    row.error =
        Invalid("not UTF-8 text at byte ", at + 1, "; save it as UTF-8: ", Abbreviate(prompt, 120));
    return;
  }
  row.plain = true;
  row.columns["prompt"] = prompt;
  row.text = DumpJson(row.columns);
}

// A whole file of JSON, as opposed to an object on each line, would be misread line by line.
absl::Status RefuseJsonDocument(const std::string& name, std::string_view first_line) {
  const std::string_view text = StripSpace(first_line);
  const std::string_view inside = StripSpace(text.substr(1));
  const bool array = text[0] == '[' && (inside.empty() || inside[0] == '{' ||
                                        (inside[0] == '"' && Extension(name) == ".json"));
  if (!array && text != "{") return absl::OkStatus();
  return Unsupported(
      name, array ? " is a JSON array" : " is JSON that spreads an object over several lines",
      "; chorus reads one object on each line, which jq -c '", array ? ".[]" : ".", "' writes");
}

absl::StatusOr<File> OpenInput(const std::string& path) {
  if (path == "-") return File::Duplicate(STDIN_FILENO, "standard input");
  if (Extension(path) == ".csv" || Extension(path) == ".tsv") {
    return Unsupported(path, " is a table; chorus reads JSON Lines and plain text");
  }
  return File::OpenToRead(path);
}

}  // namespace

absl::StatusOr<RowReader> RowReader::Open(const InputOptions& options) {
  RowReader reader;
  reader.max_rows_ = options.max_rows.value_or(INT64_MAX);
  std::vector<std::string> prompts = options.prompts;
  if (prompts.empty() && options.path.empty()) prompts.emplace_back(kBuiltInPrompt);
  for (; reader.rows_ < std::min(std::ssize(prompts), reader.max_rows_); ++reader.rows_) {
    InputRow& row = reader.ready_.emplace_back();
    row.index = reader.rows_;
    row.place = absl::StrCat("--prompt number ", row.index + 1);
    MakePlain(prompts[row.index], row);
  }
  if (options.path.empty()) return reader;

  ASSIGN_OR_RETURN(File file, OpenInput(options.path));
  reader.lines_.emplace(std::move(file));
  if (HasJsonLinesName(options.path)) reader.json_rows_ = true;
  for (size_t bytes = 0;
       !reader.exhausted() && reader.ready_.size() < kRowsAhead && bytes < kBytesAhead;) {
    const bool needed = reader.ready_.empty();
    ASSIGN_OR_RETURN(const bool came, reader.ReadRow(needed ? kLongWait : milliseconds(0)));
    if (!came && !needed) break;
    if (came) bytes += reader.ready_.back().text.size();
  }
  if (reader.ready_.empty()) return Invalid(reader.lines_->name(), " has no rows");
  return reader;
}

bool RowReader::exhausted() const {
  return rows_ == max_rows_ || !lines_ || (lines_ahead_.empty() && lines_->done());
}

absl::StatusOr<std::optional<InputRow>> RowReader::Next(milliseconds wait) {
  if (ready_.empty() && !exhausted()) RETURN_IF_ERROR(ReadRow(wait).status());
  if (ready_.empty()) return std::nullopt;
  InputRow row = std::move(ready_.front());
  ready_.pop_front();
  return row;
}

std::optional<double> RowReader::EstimateRows() const {
  if (exhausted()) return rows_;
  const std::optional<double> fraction = lines_->FractionRead();
  if (fraction > 0) return std::min<double>((rows_ + lines_ahead_.size()) / *fraction, max_rows_);
  return max_rows_ < INT64_MAX ? std::optional<double>(max_rows_) : std::nullopt;
}

absl::StatusOr<std::optional<Line>> RowReader::ReadFilledLine(milliseconds wait) {
  for (;;) {
    ASSIGN_OR_RETURN(std::optional<Line> line, lines_->Next(wait));
    if (!line) return line;
    // Joined files have a byte-order mark in the middle.
    constexpr std::string_view kMark = "\xEF\xBB\xBF";
    while (line->text.starts_with(kMark)) line->text.erase(0, kMark.size());
    if (line->too_long || !StripSpace(line->text).empty()) return line;
  }
}

absl::StatusOr<bool> RowReader::ReadRow(milliseconds wait) {
  if (lines_ahead_.empty()) {
    ASSIGN_OR_RETURN(std::optional<Line> line, ReadFilledLine(wait));
    if (!line) return false;
    lines_ahead_.push_back(*std::move(line));
  }
  Line line = std::move(lines_ahead_.front());
  lines_ahead_.pop_front();
  InputRow row{.index = rows_++, .place = absl::StrCat(lines_->name(), " line ", line.number)};
  RETURN_IF_ERROR(Interpret(line, row));
  ready_.push_back(std::move(row));
  return true;
}

absl::Status RowReader::Interpret(const Line& line, InputRow& row) {
  if (line.too_long) {
    row.error = Invalid("the line is longer than the limit of ", kMaxLineBytes >> 20, " MiB");
    return absl::OkStatus();
  }
  if (std::exchange(first_line_, false))
    RETURN_IF_ERROR(RefuseJsonDocument(lines_->name(), line.text));
  const std::string_view text = StripSpace(line.text);
  if (text.starts_with('{')) {
    absl::StatusOr<Json> columns = ParseJson(text);
    if (columns.ok()) {
      json_rows_ = true;
      row.columns = *std::move(columns);
      row.text = text;
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const bool json_rows, HoldsJsonRows());
    if (json_rows) {
      const bool utf8 = FindInvalidUtf8(text) == std::string::npos;
      row.error = Invalid(utf8 ? columns.status().message() : "not UTF-8 text; save it as UTF-8",
                          ": ", Abbreviate(text, 120));
      return absl::OkStatus();
    }
  }
  MakePlain(line.text, row);
  row.first_among_json = json_rows_.value_or(false) && !std::exchange(mixed_, true);
  return absl::OkStatus();
}

// With no hint from the name or from an earlier row, the lines that follow decide.
absl::StatusOr<bool> RowReader::HoldsJsonRows() {
  for (size_t bytes = 0; !json_rows_;) {
    if (lines_->done() || lines_ahead_.size() == kRowsAhead || bytes > kBytesAhead) {
      json_rows_ = false;
      break;
    }
    ASSIGN_OR_RETURN(std::optional<Line> line, ReadFilledLine(kLongWait));
    if (!line) continue;
    const std::string_view text = StripSpace(line->text);
    if (text.starts_with('{') && ParseJson(text).ok()) json_rows_ = true;
    bytes += text.size();
    lines_ahead_.push_back(*std::move(line));
  }
  return *json_rows_;
}

}  // namespace chorus
