#include "batch/journal/read_back.h"

#include "data/input/input_files.h"
#include "data/output/dataset_folder.h"
#include "data/output/json_row.h"
#include "data/output/row_writer.h"
#include "util/json_text.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::journal {
namespace {

absl::Status VisitFile(const InputOptions& file, Console& console, VisitRow visit) {
  ASSIGN_OR_RETURN(const InputFiles found, InputFiles::Find(file, console));
  ASSIGN_OR_RETURN(const std::unique_ptr<RowSource> rows, found.Open(found.shards()[0]));
  while (!rows->done()) {
    ASSIGN_OR_RETURN(const std::optional<SourceRow> row, rows->Next(std::chrono::seconds(1)));
    if (!row) continue;
    RETURN_IF_ERROR(Annotate(row->error, absl::StrCat("cannot read back ", file.path, " ",
                                                      rows->unit(), " ", row->number)));
    RETURN_IF_ERROR(visit(row->text));
  }
  return absl::OkStatus();
}

absl::Status VisitStoredRows(const OutputFiles& files, const std::string& meta_column,
                             Console& console, VisitRow visit) {
  // Unlike the input readers, VisitLines has no limit on a row's length.
  if (files.is_plain_lines())
    return VisitLines(files.output, [&](std::string_view line) { return visit(StripSpace(line)); });
  if (files.format != OutputFormat::kDataset) {
    return VisitFile(
        {.path = files.output, .format = FormatByName(files.name), .wanted_columns = {meta_column}},
        console, visit);
  }
  for (const std::string& shard : ListShards(files.output))
    RETURN_IF_ERROR(VisitFile({.path = files.output / shard}, console, visit));
  return absl::OkStatus();
}

// CSV cells are read as strings, so turn those that held our JSON back into JSON. The job's own
// columns are `column` and all after it.
std::string RestoreCells(std::string_view row, const std::string& column, bool result_is_json) {
  JsonObjectText object;
  bool is_own = false;
  for (const auto& [key, value, text] : SplitJsonObject(row)) {
    is_own = is_own || key == column || key == column + "_meta";
    if (!is_own || key == column + "_reasoning" || (key == column && !result_is_json)) {
      object.AddRaw(key, value);
    } else if (const std::string cell = UnquoteJson(value); cell.empty()) {
      object.AddRaw(key, "null");
    } else {
      // A cell that a user has edited may no longer be JSON.
      object.AddRaw(key, ParseJson(cell).ok() ? JsonOnOneLine(cell) : std::string(value));
    }
  }
  return std::move(object).Close();
}

// DescribeRow and DescribeBatchRow throw on a missing key, which ReadBackRows catches.
absl::StatusOr<FinishedRow> DescribeRow(std::string_view row, const std::string& meta_column) {
  const std::vector<JsonMember> members = SplitJsonObject(row);
  if (members.empty() || members.back().key != meta_column)
    return Invalid("its last column is not ", meta_column);
  ASSIGN_OR_RETURN(const Json meta, ParseJson(members.back().value));
  const auto* reason =
      std::ranges::find(kFinishReasonNames, meta.at("finish_reason").get<std::string>());
  if (reason == kFinishReasonNames.end()) return Invalid("its finish_reason is unknown");
  return FinishedRow{{.index = meta.at("index"), .sample = meta.at("sample")},
                     {.reason = static_cast<FinishReason>(reason - kFinishReasonNames.begin()),
                      .usage = {.prompt_tokens = meta.at("prompt_tokens"),
                                .generated_tokens = meta.at("generated_tokens")}}};
}

absl::StatusOr<FinishedRow> DescribeBatchRow(std::string_view text, int64_t index) {
  ASSIGN_OR_RETURN(const Json row, ParseJson(text));
  if (const Json* error = FindMember(row, "error")) {
    const bool skipped = error->at("code") == "context_length_exceeded";
    return FinishedRow{{.index = index}, {skipped ? FinishReason::kSkipped : FinishReason::kError}};
  }
  const Json& body = row.at("response").at("body");
  const bool ended = body.at("choices").at(0).at("finish_reason") == "stop";
  return FinishedRow{{.index = index},
                     {.reason = ended ? FinishReason::kEos : FinishReason::kLength,
                      .usage = {.prompt_tokens = body.at("usage").at("prompt_tokens"),
                                .generated_tokens = body.at("usage").at("completion_tokens")}}};
}

}  // namespace

absl::Status ReadBackRows(const OutputFiles& files, const JobIdentity& job, Console& console,
                          absl::FunctionRef<absl::Status(FinishedRow)> visit) {
  const std::string column = job.fingerprint["settings"].value("output_column", "");
  const bool has_cells = files.format == OutputFormat::kCsv || files.format == OutputFormat::kTsv;
  int64_t count = 0;
  return VisitStoredRows(files, column + "_meta", console, [&](std::string_view stored) {
    std::string text =
        has_cells ? RestoreCells(stored, column, IsScoring(job.kind())) : std::string(stored);
    absl::StatusOr<FinishedRow> row;
    try {
      row = job.kind() == wire::kOpenAi ? DescribeBatchRow(text, count)
                                        : DescribeRow(text, column + "_meta");
    } catch (const Json::exception& error) {
      row = Invalid(error.what());
    }
    ++count;
    if (!row.ok()) return Annotate(row.status(), absl::StrCat(files.name, " row ", count));
    row->text = std::move(text) + "\n";
    return visit(*std::move(row));
  });
}

}  // namespace chorus::journal
