#include "data/output/table_output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_format.h"
#include "data/output/csv_writer.h"
#include "data/output/dataset_card.h"
#include "data/output/openai_batch.h"
#include "data/tables/declared_columns.h"
#include "data/tables/tables.h"
#include "util/display.h"
#include "util/file.h"
#include "util/file_access.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr uint64_t kShardBytes = 500'000'000;  // as in `datasets`

absl::Status CreateFolder(const std::filesystem::path& folder) {
  if (mkdir(folder.c_str(), ACCESSPERMS) != 0) return ErrnoError("create", folder.native());
  return absl::OkStatus();
}

// New shards all take the first old shard's permissions, as their names and number may differ.
void CopyAccessOfDataset(const OutputFiles& files) {
  const std::vector<std::string> former = ListShards(files.output);
  const std::vector<std::string> shards = ListShards(files.draft);
  if (!former.empty() && !shards.empty()) {
    const std::filesystem::path like = files.output / former[0];
    for (const std::string& shard : shards) CopyAccess(like, files.draft / shard, /*added=*/0);
    CopyAccess(like.parent_path(), (files.draft / shards[0]).parent_path(), /*added=*/0);
  }
  CopyAccess(files.output / kCardFile, files.draft / kCardFile, /*added=*/0);
  CopyAccess(files.output, files.draft, /*added=*/0);
}

absl::Status WriteDataset(const OutputFiles& files, const TableFacts& facts,
                          const ParquetRequest& table, const Tables& tables) {
  const std::filesystem::path& folder = files.draft;
  const DatasetPart& part = facts.part;
  RETURN_IF_ERROR(part.Check());
  RETURN_IF_ERROR(CreateFolder(folder));
  // Restrict access before writing rows: old shards may be private even if their folder is not.
  CopyAccess(files.output, folder, S_IRWXU);
  if (files.HasOutput()) chmod(folder.c_str(), S_IRWXU);
  RETURN_IF_ERROR(CreateFolder(folder / part.folder()));
  const auto path_of = [&](int shard) {
    return folder / absl::StrFormat("%s%05d", part.prefix(), shard);
  };
  ASSIGN_OR_RETURN(const int shards, tables.WriteParquet({table.rows, table.columns, table.schemas,
                                                          table.untyped, kShardBytes, path_of}));
  for (int shard = 0; shard < shards; ++shard)
    RETURN_IF_ERROR(RenameDurably(path_of(shard), folder / part.ShardPath(shard, shards)));
  ASSIGN_OR_RETURN(const std::string digest, DigestOutput(folder));
  RETURN_IF_ERROR(WriteFileAtomically(
      folder / kCardFile, WithDigest(facts.card.empty() ? BareCard(part) : facts.card, digest)));
  return SyncName(folder / kCardFile);
}

absl::Status WriteLines(const OutputFiles& files, bool joins_choices, RowReplay rows) {
  ASSIGN_OR_RETURN(TextSink file, TextSink::Open(files.draft, files.compression));
  ChoiceJoiner joiner;
  RETURN_IF_ERROR(rows([&](std::string_view row) {
    std::string line = row.empty() ? "" : absl::StrCat(row, "\n");
    if (joins_choices) joiner.Add(std::exchange(line, {}), line);
    return file.Write(line);
  }));
  return file.Close();
}

absl::Status WriteTable(const OutputFiles& files, const TableFacts& facts, RowReplay rows,
                        Console& console) {
  if (files.format != OutputFormat::kDataset)
    RETURN_IF_ERROR(File::CreateLike(files.draft, files.output, O_WRONLY).status());
  if (files.format == OutputFormat::kJsonLines) return WriteLines(files, facts.joins_choices, rows);
  ASSIGN_OR_RETURN(std::vector<Column> columns, SurveyColumns(rows, facts.own_columns));
  RETURN_IF_ERROR(DeclareColumns(facts.declared, rows, columns));
  if (files.format == OutputFormat::kCsv || files.format == OutputFormat::kTsv) {
    ASSIGN_OR_RETURN(TextSink file, TextSink::Open(files.draft, files.compression));
    ASSIGN_OR_RETURN(const int64_t guarded,
                     WriteCsv(file, files.format == OutputFormat::kCsv ? ',' : '\t', columns,
                              facts.bare_formula_columns, rows));
    if (guarded > 0) {
      console.Line(absl::StrCat("guarded   ", Counted(guarded, "cell"),
                                " with a ', which a spreadsheet would run as formulas"));
    }
    return file.Close();
  }
  ASSIGN_OR_RETURN(const Tables* tables, LoadTables());
  std::vector<std::string> untyped = facts.own_columns;
  if (facts.has_prompt_flags) untyped.emplace_back("prompt");
  const auto one_file = [&](int) { return files.draft; };
  const auto stored = [&](VisitRow visit) { return VisitRowsToStore(columns, rows, visit); };
  const ParquetRequest request{stored, columns, facts.schemas, untyped, UINT64_MAX, one_file};
  if (files.format == OutputFormat::kParquet) return tables->WriteParquet(request).status();
  return WriteDataset(files, facts, request, *tables);
}

}  // namespace

absl::Status WriteDraft(const OutputFiles& files, const TableFacts& facts, RowReplay rows,
                        Console& console) {
  RemoveDraft(files);
  absl::Status status = WriteTable(files, facts, rows, console);
  if (!status.ok()) RemoveDraft(files);
  return status;
}

absl::Status CommitDraft(const OutputFiles& files) {
  if (files.format == OutputFormat::kDataset) CopyAccessOfDataset(files);
  // rename() replaces only an empty folder, so move the old one aside first.
  if (files.format == OutputFormat::kDataset && files.HasOutput()) {
    RETURN_IF_ERROR(CheckFolderIsOurs(files));
    RETURN_IF_ERROR(RenameDurably(files.output, files.old_folder));
  }
  RETURN_IF_ERROR(RenameDurably(files.draft, files.output));
  RemoveDraft(files);
  return absl::OkStatus();
}

void RemoveDraft(const OutputFiles& files) {
  for (const std::filesystem::path& path : {files.draft, files.old_folder}) {
    // A user's own folder may have this name, and must not be deleted.
    if (IsDirectory(path) && !FindForeignEntry(path).empty()) continue;
    if (path == files.old_folder && files.format != OutputFormat::kDataset) continue;
    RemoveTree(path).IgnoreError();
  }
}

}  // namespace chorus
