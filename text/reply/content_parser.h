// Turns the text of a region into a value, as a response template's "content" says.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "text/reply/python_regex.h"
#include "util/json.h"

namespace chorus::reply {

// What becomes of words that lie outside every tag of "xml-inline", or in no pair of "kv-lines".
enum class Leftovers { kDropped, kRefused };

class ContentParser {
 public:
  // `name` and `arguments` are a field's "content" and "content_args". Either may be null.
  static absl::StatusOr<ContentParser> Create(const Json* name, const Json* arguments,
                                              int depth = 0);

  absl::StatusOr<Json> Parse(std::string_view text, Leftovers leftovers, StepBudget& budget) const;

  bool strips() const { return strips_; }
  // Whether its syntax tells strings from other values. Such a text also shows where it ends.
  bool is_typed() const { return kind_ == Kind::kJson || kind_ == Kind::kPythonCalls; }
  bool is_json() const { return kind_ == Kind::kJson; }
  // The pattern of one argument, for "xml-inline".
  const std::optional<Regex>& tag() const { return tag_; }
  // Whether the model says of each value how to read it.
  bool has_marked_types() const { return !choosing_group_.empty(); }

 private:
  enum class Kind { kText, kInteger, kFloat, kBool, kJson, kTags, kLines, kPythonCalls };
  using Nested = std::shared_ptr<const ContentParser>;  // null keeps a value as text

  static absl::StatusOr<Nested> CreateNested(const Json* spec, int depth);
  absl::Status ReadJsonOptions(const Json& arguments);
  absl::Status ReadTagOptions(const Json& arguments, int depth);
  absl::Status ReadLineOptions(const Json& arguments);

  std::string_view Stripped(std::string_view text) const;
  absl::StatusOr<Json> ParseLaxJson(std::string_view text, StepBudget& budget) const;
  absl::StatusOr<Json> ParseTags(std::string_view text, Leftovers leftovers,
                                 StepBudget& budget) const;
  absl::StatusOr<Json> ParseLines(std::string_view text, Leftovers leftovers,
                                  StepBudget& budget) const;

  Kind kind_ = Kind::kText;
  bool strips_ = true;
  Nested value_parser_;
  // "json"
  std::vector<std::pair<std::string, std::string>> string_delimiters_;
  bool has_bare_keys_ = false;
  bool allows_other_text_ = false;
  // "xml-inline"
  std::optional<Regex> tag_;
  bool merges_duplicates_ = false;
  std::string choosing_group_;
  std::map<std::string, Nested, std::less<>> parsers_by_capture_;
  // "python-call-list". transformers has no such option.
  bool has_calls_in_lines_ = false;
  // "kv-lines"
  std::string line_separator_ = "\n";
  std::string key_separator_ = ":";
};

}  // namespace chorus::reply
