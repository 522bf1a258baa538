// A JSON Schema: checks values against it, and gives the part of it that a token mask can enforce.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {
namespace schema {
struct NodeGraph;
}

inline constexpr int64_t kMaxSchemaBytes = 4 << 20;

// Takes drafts 4, 6, 7, 2019-09 and 2020-12. Immutable, so threads may share one.
class JsonSchema {
 public:
  // Refuses a malformed schema, one beyond the limits, one that evidently no value satisfies, and
  // by name a keyword that cannot be checked. Nothing is ever fetched.
  static absl::StatusOr<std::shared_ptr<const JsonSchema>> Compile(const Json& schema);
  ~JsonSchema();

  // The error names the place in the value, as a JSON pointer, and the keyword that it breaks.
  absl::Status Check(const Json& value) const;

  // Parses strict JSON (no NaN; long integers kept), and checks it.
  absl::StatusOr<Json> Read(std::string_view text) const;

  // A self-contained schema that XGrammar compiles in strict mode, and whose instances come as
  // close to this one's as it can. Its patterns are in XGrammar's dialect, so it is of no use to a
  // validator.
  const Json& for_grammar() const { return for_grammar_; }

  // The keywords that the mask doesn't enforce in full, so that only Check does. Sorted, distinct.
  const std::vector<std::string>& checked_afterwards() const { return checked_afterwards_; }

  // A sentence on each thing that has no effect and looks like a mistake, such as an unknown format
  // or a misspelt keyword. At most 20.
  const std::vector<std::string>& notices() const;

 private:
  explicit JsonSchema(Json document);

  Json document_;
  std::unique_ptr<schema::NodeGraph> graph_;  // points into document_
  Json for_grammar_;
  std::vector<std::string> checked_afterwards_;
};

}  // namespace chorus
