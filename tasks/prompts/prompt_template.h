// --prompt-template and --user-turn: Jinja over a row's columns.
#pragma once

#include "tasks/row.h"
#include "text/chat/jinja/template.h"

namespace chorus {

class PromptTemplate {
 public:
  // `time` is the date that the template prints; else today's. Errors name `flag`.
  static absl::StatusOr<PromptTemplate> Compile(std::string_view source,
                                                std::optional<int64_t> time,
                                                std::string_view flag = "--prompt-template");

  const std::vector<std::string>& names() const { return template_.names(); }
  // A column that is missing, or that is printed and null, is an error. The members of `more`
  // are variables too, and hide columns.
  absl::StatusOr<std::string> Render(const Row& row, const Json& more = Json()) const;

 private:
  explicit PromptTemplate(jinja::Template compiled) : template_(std::move(compiled)) {}

  jinja::Template template_;
};

}  // namespace chorus
