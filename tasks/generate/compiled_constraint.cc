#include "tasks/generate/compiled_constraint.h"

#include <set>

#include "absl/strings/str_join.h"
#include "tasks/row.h"
#include "text/grammar/matcher.h"
#include "util/status.h"

namespace chorus {
namespace {

// About how much more memory a compiled schema takes than its text.
constexpr size_t kSchemaGrowth = 32;

// The arguments of a call are an object, whether or not the tool says so. A tool that says nothing
// about them takes none.
Json SchemaOfArguments(Json parameters) {
  if (parameters.is_null() || parameters == Json::object())
    return {{"type", "object"}, {"additionalProperties", false}};
  if (parameters.is_object()) parameters.emplace("type", "object");
  return parameters;
}

}  // namespace

std::string ConstraintSpec::Key() const {
  return absl::StrCat(calls, several_calls, may_start_with_space, tools, "\n",
                      answer != nullptr ? answer->name() : "", "\n",
                      answer != nullptr ? std::string_view(answer->text) : "");
}

absl::StatusOr<CompiledConstraint> CompiledConstraint::Compile(const ConstraintSpec& spec,
                                                               const ReplyFormat* format,
                                                               GrammarCompiler& compiler) {
  CompiledConstraint compiled;
  compiled.calls_ = spec.calls;
  compiled.bytes_ =
      kSchemaGrowth * (spec.tools.size() + (spec.answer != nullptr ? spec.answer->text.size() : 0));
  if (!spec.guides()) {
    RETURN_IF_ERROR(compiled.CompileTools(spec.tools).status());
    return compiled;
  }
  ASSIGN_OR_RETURN(GrammarSource source, compiled.SourceOf(spec, format));
  const std::string_view name = spec.answer != nullptr ? spec.answer->name() : "tools";
  // JSON never starts with a space, so it is compiled with the optional one at once.
  source.may_start_with_space = spec.may_start_with_space && compiled.schema_ != nullptr;
  ASSIGN_OR_RETURN(compiled.grammar_, Annotate(compiler.Compile(source), name));
  // If an answer may itself start with a space, a further one could not be told from it.
  if (spec.may_start_with_space && !GrammarMatcher(compiled.grammar_).AcceptText(" ")) {
    source.may_start_with_space = true;
    ASSIGN_OR_RETURN(compiled.grammar_, Annotate(compiler.Compile(source), name));
  }
  compiled.has_optional_space_ = source.may_start_with_space;
  compiled.bytes_ += compiled.grammar_->bytes();
  return compiled;
}

absl::StatusOr<std::vector<CallableTool>> CompiledConstraint::CompileTools(
    const std::string& tools) {
  std::vector<CallableTool> callable;
  if (tools.empty()) return callable;
  ASSIGN_OR_RETURN(const Json listed, ParseRowJson(tools));
  for (const auto& [name, parameters] : listed.get_ref<const Json::object_t&>()) {
    ASSIGN_OR_RETURN(parameters_[name],
                     Annotate(JsonSchema::Compile(SchemaOfArguments(parameters)),
                              absl::StrCat("the parameters of the tool ", PreviewJson(name))));
    callable.push_back({name, parameters_[name]->for_grammar()});
  }
  return callable;
}

absl::StatusOr<GrammarSource> CompiledConstraint::SourceOf(const ConstraintSpec& spec,
                                                           const ReplyFormat* format) {
  using enum GrammarSource::Kind;
  ASSIGN_OR_RETURN(const std::vector<CallableTool> tools, CompileTools(spec.tools));
  if (spec.answer != nullptr && spec.answer->is_json()) {
    ASSIGN_OR_RETURN(const Json schema,
                     Annotate(ParseRowJson(spec.answer->text), spec.answer->name()));
    ASSIGN_OR_RETURN(schema_, Annotate(JsonSchema::Compile(schema), spec.answer->name()));
  }
  if (calls_ == ConstraintSpec::Calls::kFree) {
    if (schema_ != nullptr) return GrammarSource{kJsonSchema, DumpJson(schema_->for_grammar())};
    const Constraint::Kind kind = spec.answer->kind;
    return GrammarSource{kind == Constraint::Kind::kRegex   ? kRegex
                         : kind == Constraint::Kind::kOneOf ? kOneOf
                                                            : kEbnf,
                         spec.answer->text};
  }
  ASSIGN_OR_RETURN(Json reply, format->CallGrammar(tools, spec.several_calls));
  if (calls_ == ConstraintSpec::Calls::kOrAnswer) {
    const Json answer = {{"type", "json_schema"},
                         {"json_schema", schema_->for_grammar()},
                         {"max_whitespace_cnt", 1}};
    reply = {{"type", "or"},
             {"elements", Json::array({std::move(reply), format->AnswerGrammar(answer)})}};
  }
  return GrammarSource{kStructuralTag,
                       DumpJson({{"type", "structural_tag"}, {"format", std::move(reply)}})};
}

std::vector<std::string> CompiledConstraint::Notices() const {
  std::set<std::string> afterwards;
  std::vector<std::string> notices;
  const auto add = [&](const JsonSchema& schema) {
    afterwards.insert(schema.checked_afterwards().begin(), schema.checked_afterwards().end());
    std::ranges::copy(schema.notices(), std::back_inserter(notices));
  };
  if (schema_ != nullptr) add(*schema_);
  for (const auto& [name, schema] : parameters_) add(*schema);
  if (!afterwards.empty() && grammar_ != nullptr) {
    notices.push_back(absl::StrCat("the schema's ", absl::StrJoin(afterwards, ", "),
                                   " can only be checked afterwards; a response that breaks ",
                                   afterwards.size() == 1 ? "it" : "one", " is an error row"));
  }
  return notices;
}

absl::Status CompiledConstraint::CheckCalls(const Reply& reply) const {
  for (const ToolCall& call : reply.tool_calls) {
    const auto tool = parameters_.find(call.name);
    if (tool != parameters_.end()) {
      RETURN_IF_ERROR(Annotate(
          tool->second->Read(call.arguments).status(),
          absl::StrCat("the call of ", PreviewJson(call.name), " breaks the tool's schema")));
    } else if (may_call()) {
      return Invalid("the response calls ", PreviewJson(call.name), ", which is not on offer");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> CompiledConstraint::Check(const Reply& reply) const {
  RETURN_IF_ERROR(CheckCalls(reply));
  if (may_call() && !reply.call_error.empty())
    return Invalid("the response has a call that doesn't parse: ", reply.call_error);
  if (may_call() && !reply.tool_calls.empty()) return "";
  if (calls_ == ConstraintSpec::Calls::kRequired) return Invalid("the response calls no tool");
  if (schema_ != nullptr) {
    ASSIGN_OR_RETURN(const Json value,
                     Annotate(schema_->Read(reply.answer), "the response breaks the schema"));
    return DumpJson(value);
  }
  return "";
}

}  // namespace chorus
