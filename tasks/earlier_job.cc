#include "tasks/earlier_job.h"

#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tasks/column_names.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Finds the finish reason in a Python dict's repr, which is how pandas writes a dict to CSV.
std::string FinishReasonInPython(std::string_view meta) {
  constexpr std::string_view kKey = "'finish_reason': '";
  const size_t key = meta.find(kKey);
  if (key == std::string_view::npos || !absl::StrContains(meta, "'sample': ")) return "";
  meta.remove_prefix(key + kKey.size());
  return std::string(meta.substr(0, meta.find('\'')));
}

// The finish reason. Empty unless `meta` is a metadata column that chorus wrote.
std::string FinishReasonIn(const Json& meta) {
  if (meta.is_string() && meta.get_ref<const std::string&>().starts_with("{'"))
    return FinishReasonInPython(meta.get_ref<const std::string&>());
  const Json unpacked = meta.is_string() ? Unpacked(meta) : Json();
  const Json& object = meta.is_string() ? unpacked : meta;
  const Json* reason = FindMember(object, "finish_reason");
  return reason != nullptr && reason->is_string() && object.contains("sample") ? *reason : "";
}

bool WasGenerated(const Row& row) {
  for (const auto& [key, meta] : row.columns.get_ref<const Json::object_t&>()) {
    std::string_view name = key;
    if (!absl::ConsumeSuffix(&name, kMetaSuffix) || FinishReasonIn(meta).empty()) continue;
    // Results of the scoring commands don't count, since those commands ignore `sampling`.
    const Json* result = FindMember(row.columns, name);
    const bool scored = name == "score" || name == "lookahead" || name == "answers" ||
                        (result != nullptr && result->is_structured());
    if (!scored) return true;
  }
  return false;
}

}  // namespace

Json OwnSampling(const Row& row, const SamplingSettings& flags) {
  if (flags.column.empty()) {
    const Json* own = FindMember(row.columns, "sampling");
    return own == nullptr || WasGenerated(row) ? Json() : row.Unpadded(*own);
  }
  const Json* own = row.FindColumn(flags.column);
  return own == nullptr || *own == Json("") ? Json() : Unpacked(row.Unpadded(*own));
}

std::string MetaColumnOf(std::string_view column) {
  for (const std::string_view suffix : kResultSuffixes) {
    if (absl::ConsumeSuffix(&column, suffix)) break;
  }
  return absl::StrCat(column, kMetaSuffix);
}

std::string LatestResultColumn(const Row& row, std::string_view suffix) {
  for (const auto& [key, value] :
       std::views::reverse(row.columns.get_ref<const Json::object_t&>())) {
    std::string_view result = key;
    if (absl::ConsumeSuffix(&result, suffix) &&
        row.columns.contains(absl::StrCat(result, kMetaSuffix))) {
      return key;
    }
  }
  return "";
}

absl::Status CheckEarlierResult(const Row& row, std::string_view column) {
  if (column.empty()) return absl::OkStatus();  // no flag has named one
  // An output column may itself be named like one of the further ones.
  const Json* meta = row.FindColumn(absl::StrCat(column, kMetaSuffix));
  if (meta == nullptr) meta = row.FindColumn(MetaColumnOf(column));
  const std::string reason = meta != nullptr ? FinishReasonIn(*meta) : "";
  if (reason != "error" && reason != "skipped" && reason != "interrupted") return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("it uses the column ", column, ", whose row an earlier job left as ", reason));
}

}  // namespace chorus
