#include "tasks/prompts/prompt_template.h"

#include "util/status.h"

namespace chorus {

absl::StatusOr<PromptTemplate> PromptTemplate::Compile(std::string_view source,
                                                       std::optional<int64_t> time,
                                                       std::string_view flag) {
  ASSIGN_OR_RETURN(std::tm now, jinja::TemplateTime());
  if (time) {
    const std::time_t seconds = *time;
    gmtime_r(&seconds, &now);
  }
  // Named after the flag and not the file, so that error rows don't depend on a path.
  ASSIGN_OR_RETURN(jinja::Template compiled,
                   jinja::Template::Compile(std::string(flag), source, now));
  return PromptTemplate(std::move(compiled));
}

absl::StatusOr<std::string> PromptTemplate::Render(const Row& row, const Json& more) const {
  const auto variable = [&](std::string_view name) {
    if (const Json* given = FindMember(more, name)) return given;
    const Json* column = row.FindColumn(name);
    return column == nullptr && name == "row" ? &row.columns : column;
  };
  absl::StatusOr<std::string> text = template_.Render(variable, /*strict=*/true);
  if (text.ok() || !text.status().message().ends_with("undefined")) return text;
  return Invalid(text.status().message(), "; ", row.ListColumns());
}

}  // namespace chorus
