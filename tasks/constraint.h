// What a response must look like, and which tools it must call, as flags and rows give them.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

// Of a schema, a list of choices, a regular expression or a grammar.
inline constexpr size_t kMaxConstraintBytes = size_t{4} << 20;

struct Constraint {
  enum class Kind { kJsonSchema, kJsonObject, kRegex, kOneOf, kGrammar };
  // The keys of a row's `sampling`, by kind.
  static constexpr std::array<std::string_view, 5> kNames = {"json_schema", "json_object", "regex",
                                                             "one_of", "grammar"};

  // Checks only the form of `value`. Null for a `json_object` that is false.
  static absl::StatusOr<std::shared_ptr<const Constraint>> Read(Kind kind, const Json& value);
  // From vLLM's `structured_outputs`, and from OpenAI's `response_format`. Null for plain text.
  static absl::StatusOr<std::shared_ptr<const Constraint>> ReadStructuredOutputs(const Json& value);
  static absl::StatusOr<std::shared_ptr<const Constraint>> ReadResponseFormat(const Json& value);

  std::string_view name() const { return kNames[static_cast<size_t>(kind)]; }
  bool is_json() const { return kind == Kind::kJsonSchema || kind == Kind::kJsonObject; }

  Kind kind;
  std::string text;  // JSON for a list of choices, and for a schema, which any object has too
};

struct ToolChoice {
  enum class Kind { kAuto, kNone, kRequired, kNamed };

  // From a word, a tool's name, or OpenAI's object.
  static absl::StatusOr<ToolChoice> Read(const Json& value);

  bool needs_call() const { return kind == Kind::kRequired || kind == Kind::kNamed; }

  Kind kind = Kind::kAuto;
  std::string word = "auto";  // or the tool's name
};

}  // namespace chorus
