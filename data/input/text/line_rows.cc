#include <algorithm>
#include <deque>
#include <utility>

#include "data/input/text/text_rows.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

// Bounds on the search for a JSON row.
constexpr size_t kLinesSearched = 1000;
constexpr size_t kBytesSearched = size_t{1} << 20;

bool EndsLine(char byte) { return byte == '\n' || byte == '\r'; }

bool IsJsonRow(std::string_view line) {
  return StripSpace(line).starts_with('{') && ParseJson(StripSpace(line), kMaxRowValues).ok();
}

class LineRows final : public RowSource {
 public:
  LineRows(TextStream stream, bool named_json)
      : stream_(std::move(stream)), named_json_(named_json) {}

  absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) override {
    std::optional<SourceRow> row;
    if (ahead_.empty()) {
      ASSIGN_OR_RETURN(row, ReadLine(wait));
    } else {
      row = std::move(ahead_.front());
      ahead_.pop_front();
    }
    if (!row || !row->error.ok()) return row;
    const bool is_object = StripSpace(row->text).starts_with('{');
    if (is_object && json_rows_ != true && IsJsonRow(row->text)) json_rows_ = true;
    if (named_json_ && (is_object || UnquoteIfString(*row))) return row;
    if (is_object || named_json_) {
      RETURN_IF_ERROR(SearchForJsonRow());
      if (*json_rows_) return row;  // becomes an error row if it isn't valid JSON
    }
    row->kind = RowKind::kPlain;
    row->first_among_json = json_rows_.value_or(false) && !std::exchange(mixed_, true);
    return row;
  }

  bool done() const override { return ahead_.empty() && stream_ended(); }
  std::optional<double> FractionRead() const override { return stream_.FractionRead(); }

 private:
  bool stream_ended() const { return stream_.at_end() && stream_.text().empty() && !skipping_; }

  // Skips blank lines.
  absl::StatusOr<std::optional<SourceRow>> ReadLine(std::chrono::milliseconds wait) {
    while (!stream_ended()) {
      const std::string_view text = stream_.text();
      if (!text.empty() && std::exchange(after_carriage_return_, false) && text[0] == '\n') {
        stream_.Consume(1);
        continue;
      }
      scanned_ = std::find_if(text.begin() + scanned_, text.end(), EndsLine) - text.begin();
      skipping_ = skipping_ || scanned_ > kMaxRowBytes;
      const bool has_ending = scanned_ < text.size();
      if (!has_ending && !stream_.at_end()) {
        if (skipping_) stream_.Consume(std::exchange(scanned_, 0));
        ASSIGN_OR_RETURN(const bool came, stream_.Fill(wait));
        if (!came) break;
        continue;
      }
      std::string_view line = text.substr(0, std::exchange(scanned_, 0));
      after_carriage_return_ = has_ending && text[line.size()] == '\r';
      stream_.Consume(line.size() + static_cast<size_t>(has_ending));
      ++lines_;
      // Concatenated files have byte-order marks in the middle.
      while (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
      if (!skipping_ && StripSpace(line).empty()) continue;
      SourceRow row{.number = lines_, .text = std::string(skipping_ ? "" : line)};
      if (std::exchange(skipping_, false)) row.error = RowTooLong();
      stream_.FinishRow();
      return row;
    }
    return std::nullopt;
  }

  // If earlier lines haven't shown whether the file has JSON rows, looks ahead to decide.
  absl::Status SearchForJsonRow() {
    for (size_t bytes = 0; !json_rows_;) {
      if (stream_ended() || ahead_.size() == kLinesSearched || bytes > kBytesSearched) {
        json_rows_ = false;
        break;
      }
      ASSIGN_OR_RETURN(std::optional<SourceRow> row, ReadLine(std::chrono::minutes(1)));
      if (!row) continue;
      if (IsJsonRow(row->text)) json_rows_ = true;
      bytes += row->text.size();
      ahead_.push_back(*std::move(row));
    }
    return absl::OkStatus();
  }

  TextStream stream_;
  const bool named_json_;
  size_t scanned_ = 0;  // no line ends before this
  bool after_carriage_return_ = false;
  bool skipping_ = false;  // discarding the rest of an overlong line
  int64_t lines_ = 0;
  std::deque<SourceRow> ahead_;
  std::optional<bool> json_rows_;
  bool mixed_ = false;
};

}  // namespace

std::unique_ptr<RowSource> ReadLines(TextStream stream, bool named_json) {
  return std::make_unique<LineRows>(std::move(stream), named_json);
}

}  // namespace chorus
