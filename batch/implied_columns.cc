#include "batch/implied_columns.h"

#include "tasks/earlier_job.h"
#include "tasks/generate/reply_tools.h"

namespace chorus {
namespace {

// `reasoning` says only that there is a constraint, and not whether the model thinks.
void AddColumnsFor(const SamplingSettings& settings, ImpliedColumns& columns) {
  const bool needs_call = settings.tool_choice && settings.tool_choice->needs_call();
  columns.parsed |= settings.constraint != nullptr && settings.constraint->is_json();
  columns.tool_calls |=
      settings.tool_choice && settings.tool_choice->kind != ToolChoice::Kind::kNone;
  columns.reasoning |= settings.constraint != nullptr || needs_call;
}

}  // namespace

void ImpliedColumns::AddTo(ResponseOptions& response) const {
  response.parse_json = response.parse_json.value_or(parsed);
  response.parse_tool_calls = response.parse_tool_calls.value_or(tool_calls);
  response.split_reasoning |= reasoning;
}

ImpliedColumns ImplyColumns(const JobFacts& job, const RowPreview& preview,
                            std::string_view earlier_settings) {
  if (job.kind == wire::kOpenAi) return {};
  const JobOptions& options = job.options;
  ImpliedColumns columns;
  AddColumnsFor(options.sampling, columns);
  const Json* fields = FindMember(options.response.response_template, "fields");
  columns.tool_calls |= (fields != nullptr && fields->contains("tool_calls")) ||
                        (!options.prompt.tools.is_null() && !options.sampling.tool_choice);
  for (const Row& row : preview) {
    const Json own = OwnSampling(row, options.sampling);
    SamplingSettings settings;
    if (!own.is_null()) ApplyRowSampling(own, settings).IgnoreError();
    AddColumnsFor(settings, columns);
  }
  if (columns.reasoning) {
    const absl::StatusOr<ReplyFormat> format =
        LoadReplyFormat(options.response.response_template, job.setup.text);
    columns.reasoning = format.ok() && format->thinking_tags();
  }
  columns.reasoning |= job.kind == wire::kGenerate && !options.response.keep_special_tokens &&
                       ThinksInChannel(job.setup.text);
  if (const Json earlier = ParseJson(earlier_settings).value_or(Json()); earlier.is_object()) {
    columns.parsed = earlier.contains("parse_json");
    columns.tool_calls = earlier.contains("parse_tool_calls");
    columns.reasoning &= earlier.contains("split_reasoning");
  }
  return columns;
}

}  // namespace chorus
