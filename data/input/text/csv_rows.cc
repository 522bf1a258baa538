#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_split.h"
#include "data/formula_guard.h"
#include "data/input/text/csv_header.h"
#include "data/input/text/text_rows.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr size_t kBytesSniffed = size_t{1} << 16;

class CsvRows final : public RowSource {
 public:
  CsvRows(TextStream stream, const CsvHeader& header, Console& console)
      : stream_(std::move(stream)),
        dialect_(header.dialect),
        line_(header.line),
        console_(console) {}

  absl::Status ReadHeader() {
    std::optional<CsvRecord> record;
    while (!record && !done()) {
      ASSIGN_OR_RETURN(record, ReadRecord(std::chrono::minutes(1)));
    }
    if (!record) return absl::OkStatus();
    header_ = record->cells;
    if (header_.size() > kMaxColumns)
      return Invalid(stream_.name(), " has more than the limit of ", kMaxColumns, " columns");
    std::vector<std::string> names = header_;
    while (StripSpace(names.back()).empty()) names.pop_back();
    from_chorus_ = names.back().ends_with("_meta");
    // Missing and repeated names become those that pandas gives.
    std::map<std::string, int> uses;
    for (std::string& cell : names) {
      if (FindInvalidUtf8(cell) != std::string::npos) {
        return Annotate(NotText(stream_.encoding()),
                        absl::StrCat(stream_.name(), " line ", line_ - record->lines));
      }
      if (from_chorus_ && LooksGuarded(cell)) cell.erase(0, 1);
      std::string name(from_chorus_ && !dialect_.padded ? cell : StripSpace(cell));
      if (name.empty()) name = absl::StrCat("Unnamed: ", keys_.size());
      while (const int earlier = uses[name]++) absl::StrAppend(&name, ".", earlier);
      AppendQuotedJson(name, keys_.emplace_back());
      names_.push_back(std::move(name));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) override {
    for (;;) {
      ASSIGN_OR_RETURN(std::optional<CsvRecord> record, ReadRecord(wait));
      if (!record) return std::nullopt;
      // Warn of a skipped empty row only if data follows: trailing ones shift no row's index.
      if (empty_row_line_ > 0 && !std::exchange(noted_empty_row_, true)) {
        console_.Notice(
            absl::StrCat(stream_.name(), " line ", empty_row_line_,
                         " has only empty cells; it and any other such line is passed over"));
      }
      if (keys_.size() == 1 || record->cells != header_) return MakeRow(*std::move(record));
      if (std::exchange(noted_repeated_header_, true)) continue;
      console_.Notice(absl::StrCat(stream_.name(), " line ", line_ - record->lines,
                                   " repeats the header, as in joined files; it and any other such "
                                   "line is passed over"));
    }
  }

  bool done() const override { return stream_.at_end() && stream_.text().empty(); }
  std::optional<double> FractionRead() const override { return stream_.FractionRead(); }
  const FormulaColumns* formula_columns() const override { return &formulas_; }

 private:
  // Skips blank records.
  absl::StatusOr<std::optional<CsvRecord>> ReadRecord(std::chrono::milliseconds wait) {
    while (!done()) {
      const std::string_view text = stream_.text();
      if (text.starts_with('\n') || text.starts_with("\xEF\xBB\xBF")) {
        line_ += static_cast<int>(text[0] == '\n');
        stream_.Consume(text[0] == '\n' ? 1 : 3);
        continue;
      }
      if (std::optional<CsvRecord> record = ParseCsvRecord(text, stream_.at_end(), dialect_)) {
        record->may_be_rows = record->lines > 1 && AreRows(text.substr(0, record->bytes));
        // With one column, only the quotes of "" distinguish an empty cell from a blank line.
        const bool is_empty_cell = keys_.size() == 1 && text.starts_with('"');
        stream_.Consume(record->bytes);
        line_ += record->lines;
        if (record->filled_cells() > 0 || is_empty_cell) return record;
        if (record->cells.size() > 1 && !keys_.empty() && empty_row_line_ == 0)
          empty_row_line_ = line_ - record->lines;
        continue;
      }
      if (text.size() > kMaxRowBytes) {
        return Invalid(stream_.name(), " line ", line_, ": ", RowTooLong().message(),
                       ", or has a quote that is never closed");
      }
      // Each attempt reparses the record, so double the buffer to keep the cost linear.
      const size_t enough = std::min(2 * text.size(), kMaxRowBytes + 1);
      ASSIGN_OR_RETURN(bool came, stream_.Fill(wait));
      if (!came) break;
      while (came && !stream_.at_end() && stream_.text().size() < enough) {
        ASSIGN_OR_RETURN(came, stream_.Fill(std::chrono::milliseconds(0)));
      }
    }
    return std::nullopt;
  }

  // Whether each line of a multi-line record looks like a whole row. TSV is often unquoted, so a
  // literal quote may open a cell by accident, and another close it lines later.
  bool AreRows(std::string_view record) const {
    if (dialect_.separator != '\t') return false;
    const std::vector<std::string_view> lines =
        absl::StrSplit(record, absl::ByAnyChar("\r\n"), absl::SkipEmpty());
    return lines.size() > 1 && std::ranges::all_of(lines, [&](std::string_view line) {
             return line[0] != '\t' && std::ranges::count(line, '\t') + 1 == std::ssize(keys_);
           });
  }

  void Unguard(std::string& cell, size_t column, bool from_chorus) {
    if (from_chorus && LooksGuarded(cell)) {
      cell.erase(0, 1);
      if (LooksLikeFormula(cell)) formulas_[names_[column]] = Formulas::kGuarded;
    } else if (LooksLikeFormula(cell)) {
      formulas_.try_emplace(names_[column], Formulas::kBare);
    }
  }

  SourceRow MakeRow(CsvRecord record) {
    SourceRow row{.number = line_ - record.lines, .kind = RowKind::kCells};
    std::vector<std::string>& cells = record.cells;
    while (cells.size() > keys_.size() && StripSpace(cells.back()).empty()) cells.pop_back();
    const bool from_chorus = from_chorus_ && cells.back().starts_with("{\"index\":");
    if (record.may_be_rows && !from_chorus) {
      row.error = Invalid(
          "a quote here is closed only in line ", line_ - 1,
          ", and the lines up to there each look like a row. If they are rows, put quotes around "
          "this cell and write those inside it twice; if not, save the table as CSV");
      // TSV and single columns are often written with no quoting at all.
    } else if (record.stray_quote && dialect_.separator.value_or('\t') != '\t') {
      row.error = Invalid(
          "a cell starts with a quote and doesn't end with one; a quote inside a cell is written "
          "twice");
    } else if (cells.size() > keys_.size()) {
      row.error = Invalid("it has ", cells.size(), " cells, and the header has ", keys_.size(),
                          "; put quotes around a cell that holds the separator");
    } else if (cells.size() < keys_.size() && !std::exchange(noted_short_row_, true)) {
      console_.Notice(absl::StrCat(stream_.name(), " line ", row.number,
                                   " has fewer cells than the header; missing ones are empty"));
    }
    cells.resize(keys_.size());
    for (size_t i = 0; i < cells.size() && row.text.size() <= kMaxRowBytes; ++i) {
      Unguard(cells[i], i, from_chorus);
      absl::StrAppend(&row.text, i == 0 ? "{" : ",", keys_[i], ":");
      AppendQuotedJson(cells[i], row.text);
    }
    row.text += '}';
    stream_.FinishRow();
    if (row.text.size() > kMaxRowBytes) row = {.number = row.number, .error = RowTooLong()};
    return row;
  }

  TextStream stream_;
  const CsvDialect dialect_;
  int64_t line_;
  Console& console_;
  std::vector<std::string> header_;  // as it was written
  std::vector<std::string> names_;
  std::vector<std::string> keys_;  // the names as JSON
  bool from_chorus_ = false;       // the header looks like that of a chorus output
  FormulaColumns formulas_;
  int64_t empty_row_line_ = 0;  // line of the first row with only empty cells
  bool noted_empty_row_ = false;
  bool noted_short_row_ = false;
  bool noted_repeated_header_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowSource>> ReadCsv(TextStream stream, FileFormat format,
                                                   std::span<const std::string> wanted,
                                                   Console& console) {
  RETURN_IF_ERROR(stream.FillTo(kBytesSniffed));
  const CsvHeader header = FindCsvHeader(stream.text().substr(0, kBytesSniffed),
                                         format == FileFormat::kTsv ? '\t' : ',', wanted);
  if (header.under_title) {
    console.Notice(absl::StrCat("the header of ", stream.name(), " is line ", header.line,
                                "; what is above it is taken for a title"));
  }
  stream.Consume(header.offset);
  auto rows = std::make_unique<CsvRows>(std::move(stream), header, console);
  RETURN_IF_ERROR(rows->ReadHeader());
  return rows;
}

}  // namespace chorus
