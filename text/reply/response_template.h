// A response template: transformers' description, as JSON, of the parts of a model's reply.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/reply/content_parser.h"
#include "text/reply/python_regex.h"
#include "util/json.h"

namespace chorus::reply {

inline constexpr size_t kMaxTemplateBytes = size_t{64} << 10;  // as compact JSON
inline constexpr size_t kMaxTemplateFields = 32;
inline constexpr size_t kMaxTransformBytes = 1024;

// One key of the parsed message, and how the model writes it.
struct Field {
  // What the text between `open` and `close` stands for. `captures` are those two's groups.
  absl::StatusOr<Json> ValueOf(std::string_view body, const Captures& captures, Leftovers leftovers,
                               StepBudget& budget) const;

  bool holds_calls() const { return name == "tool_calls"; }
  bool holds_thinking() const {
    return name == "thinking" || name == "reasoning_content" || name == "reasoning";
  }

  std::string name;
  std::optional<Regex> open;   // none for the field that takes the text outside all others
  std::optional<Regex> close;  // none if it runs to the end
  ContentParser parser;
  bool repeats = false;
  bool required = false;
  std::optional<std::string> join;
  Json transform;  // null if there is none
  bool transforms_each = false;
  // Our own addition, for calls without a closing marker: the region ends with its JSON value, and
  // with `close` only if that follows at once.
  bool ends_with_value = false;
};

struct ResponseTemplate {
  // Only a template that is `built_in` may have "ends_with_value".
  static absl::StatusOr<ResponseTemplate> Create(const Json& spec, bool built_in = false);

  // What follows the last start anchor in `prompt`, if it has one.
  std::optional<std::string_view> AfterLastAnchor(std::string_view prompt) const;
  // The field without `open`, or null.
  const Field* outer_field() const;

  Regex start_anchor;
  std::vector<Field> fields;
  Json defaults;
};

}  // namespace chorus::reply
