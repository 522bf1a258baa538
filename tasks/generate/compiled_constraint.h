// A row's constraint and tool choice, compiled into a grammar that guides its tokens and into the
// checks that its reply must then pass.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tasks/constraint.h"
#include "text/grammar/compiler.h"
#include "text/reply/reply_format.h"
#include "text/schema/json_schema.h"

namespace chorus {

// All that a compiled constraint depends on, apart from the model.
struct ConstraintSpec {
  // What the reply does with `tools`.
  enum class Calls {
    kFree,      // it may call any, and those that are `strict` are checked afterwards
    kOrAnswer,  // it calls some, or else it gives the constrained answer
    kRequired,
  };

  // Whether it has a grammar, and not only checks.
  bool guides() const { return answer != nullptr || calls != Calls::kFree; }
  // Equal for equal specs.
  std::string Key() const;

  std::shared_ptr<const Constraint> answer;
  Calls calls = Calls::kFree;
  std::string tools;  // a JSON object that maps their names to their parameters; or empty
  bool several_calls = true;
  bool may_start_with_space = false;  // as in GrammarSource
};

class CompiledConstraint {
 public:
  // `format` is needed if the spec has calls that are not free.
  static absl::StatusOr<CompiledConstraint> Compile(const ConstraintSpec& spec,
                                                    const ReplyFormat* format,
                                                    GrammarCompiler& compiler);

  const std::shared_ptr<const Grammar>& grammar() const { return grammar_; }  // if the spec guides
  bool may_call() const { return calls_ != ConstraintSpec::Calls::kFree; }
  // Whether the grammar takes a first space that is no part of the answer.
  bool has_optional_space() const { return has_optional_space_; }
  size_t bytes() const { return bytes_; }
  // What a user should know about its schemas, such as keywords that no mask enforces.
  std::vector<std::string> Notices() const;

  // Checks what the grammar may not have enforced. Gives the value of a JSON answer as text, and
  // nothing for any other reply that is valid.
  absl::StatusOr<std::string> Check(const Reply& reply) const;

 private:
  absl::StatusOr<std::vector<CallableTool>> CompileTools(const std::string& tools);
  absl::StatusOr<GrammarSource> SourceOf(const ConstraintSpec& spec, const ReplyFormat* format);
  absl::Status CheckCalls(const Reply& reply) const;

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const JsonSchema> schema_;  // of the answer, if it is JSON
  ConstraintSpec::Calls calls_ = ConstraintSpec::Calls::kFree;
  std::map<std::string, std::shared_ptr<const JsonSchema>> parameters_;  // by the tool's name
  bool has_optional_space_ = false;
  size_t bytes_ = 0;
};

}  // namespace chorus
