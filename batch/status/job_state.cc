#include "batch/status/job_state.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "util/console.h"
#include "util/display.h"

namespace chorus {
namespace {

struct Outlook {
  Totals totals;  // with the tokens of unfinished rows
  std::optional<double> fraction;
  std::optional<double> seconds_left;
};

Outlook OutlookOf(const JobState& job) {
  Outlook outlook{job.totals.value_or(Totals())};
  Totals& totals = outlook.totals;
  totals.usage.generated_tokens += job.partial_tokens;
  if (job.all_rows <= 0) return outlook;
  const double done = RowsDone(totals.rows, job.partial_tokens, job.max_new_tokens, job.all_rows);
  outlook.fraction = std::min(done / job.all_rows, 1.0);
  if (totals.run_seconds > 0 && done > 0 && done < job.all_rows)
    outlook.seconds_left = totals.run_seconds * (job.all_rows - done) / done;
  return outlook;
}

}  // namespace

std::string StateAsText(const JobState& job, const std::string& output) {
  std::string text;
  const auto add = [&](std::string_view label, const auto&... pieces) {
    absl::StrAppendFormat(&text, "%-10s%s\n", label, Printable(absl::StrCat(pieces...)));
  };
  if (job.name == "finished") {
    add("state", "finished, with exit code ", job.own_code);
  } else {
    add("state", job.name,
        job.name == "running" ? ", as "
        : job.reason.empty()  ? ""
                              : ": ",
        job.reason);
  }
  if (job.totals) {
    const auto [totals, fraction, seconds_left] = OutlookOf(job);
    const auto percent = static_cast<int>(100 * fraction.value_or(0) + 1e-9);
    add("rows", totals.rows,
        fraction ? absl::StrCat(" of ", job.all_rows, " (", percent, "%)") : "",
        DescribeReasons(totals));
    add("tokens", DescribeTokens(totals));
    add("time", FormatDuration(totals.run_seconds),
        seconds_left ? "; about " + FormatDuration(*seconds_left) + " left" : "");
  } else {
    add("rows", "none yet");
  }
  if (job.partial_rows > 0)
    add("partial", Counted(job.partial_rows, "row"), ", with ",
        Counted(job.partial_tokens, "token"));
  if (job.upload.is_object())
    add("upload", DumpJson(job.upload.value("state", Json())), " for ",
        DumpJson(job.upload.value("repo", Json())));
  if (job.earlier_rows)
    add("earlier", output, " still has the ", Counted(*job.earlier_rows, "row"),
        " of a finished job");
  if (job.name == "stopped" || job.name == "failed") {
    add("next", job.totals ? "the same command goes on from here; leave out any --overwrite"
                           : "the same command starts it");
  }
  return text;
}

Json StateAsJson(const JobState& job) {
  const auto [totals, fraction, seconds_left] = OutlookOf(job);
  Json state = {{"state", job.name},
                {"reason", job.reason},
                {"exit_code", static_cast<int>(job.code)},
                {"rows", totals.rows},
                {"total_rows", job.all_rows > 0 ? Json(job.all_rows) : Json()},
                {"progress", fraction ? Json(*fraction) : Json()},
                {"finish_reasons", ReasonsAsJson(totals)}};
  WriteCounters(totals.usage, state);
  state.update({{"partial_rows", job.partial_rows},
                {"partial_tokens", job.partial_tokens},
                {"run_seconds", totals.run_seconds},
                {"seconds_left", seconds_left ? Json(*seconds_left) : Json()},
                {"push_to_hub", job.upload}});
  return state;
}

}  // namespace chorus
