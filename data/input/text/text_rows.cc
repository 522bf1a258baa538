#include "data/input/text/text_rows.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tasks/column_names.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr size_t kMostBytesExamined = size_t{1} << 16;

// None if the text so far doesn't tell. A prompt may start with a bracket too, as "[INST]" does.
std::optional<bool> IsJsonDocument(std::string_view text, bool named_json) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return std::nullopt;
  if (text[first] != '[' && text[first] != '{') return false;
  const size_t second = text.find_first_not_of(" \t", first + 1);
  if (second == std::string_view::npos) return std::nullopt;
  const char next = text[second];
  if (next == '\n' || next == '\r') return true;
  return text[first] == '[' &&
         (next == '{' || (named_json && (next == '"' || next == '[' || next == ']')));
}

// Detects a hand-written multi-line object, whose first key is on the line of its opening brace.
bool StartsWithObjectOfSeveralLines(std::string_view text) {
  constexpr int kMostLines = 200;
  text = text.substr(0, kMostBytesExamined);
  if (!text.starts_with('{')) return false;
  for (size_t end = 0, lines = 1; end < text.size() && lines <= kMostLines; ++lines) {
    end = text.find_first_of("\r\n", end + 1);
    if (ParseJson(text.substr(0, end)).ok()) return lines > 1;
  }
  return false;
}

// Detects JSON after a comment or Markdown fence, whose lines would otherwise each become a prompt.
bool IsDocumentAfterRemarks(std::string_view text) {
  const size_t size = text.size();
  while (text.starts_with("```") || text.starts_with("//") || text.starts_with('#'))
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  return text.size() < size && IsJsonDocument(text, /*named_json=*/true).value_or(false);
}

// Detects a table with no telling name (Excel's "Unicode Text" .txt, or a pipe), whose lines would
// otherwise become prompts. Returns kTsv if certain, and an error if it is merely likely.
absl::StatusOr<FileFormat> RecogniseTable(TextStream& stream, std::span<const std::string> wanted) {
  const auto line_end = [&] { return stream.text().find_first_of("\r\n"); };
  while (!stream.at_end() && line_end() == std::string_view::npos &&
         stream.text().size() < kMostBytesExamined) {
    RETURN_IF_ERROR(stream.FillTo(stream.text().size() + 1));
  }
  const std::string_view line = stream.text().substr(0, std::min(line_end(), kMostBytesExamined));
  if (line.starts_with('{') || line.starts_with('[')) return FileFormat::kText;
  const auto names_prompt = [&](char separator) {
    const std::vector<std::string_view> cells = absl::StrSplit(line, separator);
    return cells.size() > 1 && std::ranges::any_of(cells, [&](std::string_view cell) {
             absl::ConsumePrefix(&cell, "\"");
             absl::ConsumeSuffix(&cell, "\"");
             return std::ranges::count(wanted, LooseName(cell), LooseName) > 0;
           });
  };
  if (names_prompt('\t')) return FileFormat::kTsv;
  const bool from_excel =
      stream.encoding() == "UTF-16LE" &&
      (absl::StrContains(line, '\t') || std::ranges::count(wanted, LooseName(line), LooseName) > 0);
  const bool is_prose = absl::StrContains(line, ", ") || absl::StrContains(line, "; ");
  if (!from_excel && (is_prose || !(names_prompt(',') || names_prompt(';'))))
    return FileFormat::kText;
  return Invalid(stream.name(), " line 1 looks like the header of a table; give --input-format ",
                 from_excel ? "tsv" : "csv", ", or --input-format text if each line is a prompt");
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowSource>> ReadText(TextStream stream,
                                                    const std::filesystem::path& file,
                                                    const InputOptions& options, Console& console) {
  FileFormat format = options.format != FileFormat::kUnknown ? options.format : FormatByName(file);
  if (options.format == FileFormat::kUnknown && format <= FileFormat::kText) {
    ASSIGN_OR_RETURN(format, RecogniseTable(stream, options.wanted_columns));
  }
  if (format == FileFormat::kCsv || format == FileFormat::kTsv) {
    return ReadCsv(std::move(stream), format, options.wanted_columns, console);
  }
  const bool named_json = format == FileFormat::kJson;
  std::optional<bool> document = IsJsonDocument(stream.text(), named_json);
  while (!document && !stream.at_end() && stream.text().size() < kMostBytesExamined) {
    RETURN_IF_ERROR(stream.FillTo(stream.text().size() + 1));
    document = IsJsonDocument(stream.text(), named_json);
  }
  if (document.value_or(false) || StartsWithObjectOfSeveralLines(stream.text()))
    return ReadJsonDocument(std::move(stream));
  if (named_json && IsDocumentAfterRemarks(stream.text()))
    return Invalid(stream.name(), " has a comment or a Markdown fence before its JSON; remove it");
  return ReadLines(std::move(stream), named_json);
}

}  // namespace chorus
