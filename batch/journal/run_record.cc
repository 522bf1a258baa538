#include "batch/journal/run_record.h"

#include <algorithm>

#include "data/output_files.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus::journal {

absl::StatusOr<RunRecord> ReadRunRecord(const std::filesystem::path& path) {
  RunRecord record;
  ASSIGN_OR_RETURN(record.json, ReadJsonObject(path));
  const Json& json = record.json;
  try {
    if (json.at("format_version") != kRunRecordVersion) {
      return Unsupported(path.string(), " is from a later release of chorus");
    }
    record.code = static_cast<ExitCode>(json.at("exit_code").get<int>());
    Totals& totals = record.totals;
    totals.input_rows = json.at("input_rows");
    totals.rows = json.at("rows");
    for (size_t i = 0; i < totals.by_reason.size(); ++i) {
      totals.by_reason[i] = json.at("finish_reasons").at(kFinishReasonNames[i]);
    }
    totals.usage = ReadCounters<Usage>(json);
    totals.counts = ReadCounters<WorkCounts>(json);
    totals.load_seconds = json.at("load_seconds");
    totals.run_seconds = json.at("run_seconds");
    ASSIGN_OR_RETURN(record.identity, Annotate(IdentityFromJson(json.at("job")), path.string()));
    record.output_digest = json.at("output_digest");
  } catch (const Json::exception& error) {
    return Invalid(path.string(), " is not the record of a job: ", error.what());
  }
  return record;
}

absl::Status WriteRunRecord(const std::filesystem::path& path, const Json& json) {
  RETURN_IF_ERROR(WriteFileAtomically(path, DumpJson(json, 2) + "\n"));
  return SyncName(path);
}

}  // namespace chorus::journal
