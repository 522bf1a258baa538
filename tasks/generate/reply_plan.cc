#include "tasks/generate/reply_plan.h"

#include "absl/strings/match.h"
#include "tasks/generate/reply_tools.h"
#include "tasks/prompts/chat_messages.h"
#include "util/status.h"
#include "util/suggestion.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using Calls = ConstraintSpec::Calls;

constexpr std::string_view kUnknownCalls =
    "this model's chat template shows no tool calls in a format that chorus knows; take a model "
    "that calls tools, or describe its format with --response-template";

// The `tools` of a ConstraintSpec: those that `choice` allows, or only the strict ones of them.
absl::StatusOr<std::string> ParametersByName(const Json& tools, const ToolChoice& choice,
                                             bool only_strict) {
  Json chosen = Json::object();
  std::vector<std::string> names;
  for (const Json& tool : tools) {
    const Json* wrapped = FindMember(tool, "function");
    const Json& function = wrapped != nullptr ? *wrapped : tool;
    if (const Json* strict = FindMember(function, "strict");
        only_strict && (strict == nullptr || *strict != true)) {
      continue;
    }
    const Json* name = FindMember(function, "name");
    if (name == nullptr || !name->is_string())
      return Invalid("a tool has no name: ", PreviewJson(tool));
    if (std::ranges::count(names, name->get<std::string>()) > 0)
      return Invalid("two tools have the name ", PreviewJson(*name));
    names.push_back(*name);
    if (choice.kind == ToolChoice::Kind::kNamed && names.back() != choice.word) continue;
    const Json* parameters = nullptr;
    for (const char* key : kParameterKeys)
      parameters = parameters != nullptr ? parameters : FindMember(function, key);
    chosen[names.back()] = parameters != nullptr ? Unpacked(*parameters) : Json();
  }
  if (!chosen.empty()) return DumpJson(chosen);
  if (!choice.needs_call()) return "";
  if (names.empty())
    return Invalid("tool_choice is ", PreviewJson(choice.word), ", and the prompt has no tools");
  return Invalid("tool_choice is ", PreviewJson(choice.word), ", and no tool has that name",
                 Suggest(choice.word, names));
}

absl::StatusOr<std::optional<ConstraintSpec>> SpecFor(const RowSettings& settings,
                                                      const Json& tools, bool parses_calls) {
  const ToolChoice& choice = settings.tool_choice;
  ConstraintSpec spec{
      .answer = settings.constraint,
      .several_calls = settings.parallel_tool_calls && choice.kind != ToolChoice::Kind::kNamed};
  if (choice.needs_call()) {
    spec.answer = nullptr;  // the answer is for the turn after the tool's result
    spec.calls = Calls::kRequired;
  } else if (parses_calls && spec.answer != nullptr && spec.answer->is_json()) {
    spec.calls = Calls::kOrAnswer;
  }
  if (spec.calls != Calls::kFree || (parses_calls && spec.answer == nullptr)) {
    ASSIGN_OR_RETURN(spec.tools, ParametersByName(tools, choice, spec.calls == Calls::kFree));
  }
  if (!spec.guides() && spec.tools.empty()) return std::nullopt;
  return spec;
}

GuideRules RulesFor(const ReplyPlan& plan, const Prompt& prompt, std::string_view text,
                    const RowSettings& settings, bool continued) {
  GuideRules rules{.thinking_budget = settings.thinking_budget,
                   .end_tokens = settings.stop.end_tokens};
  const std::optional<ThinkingTags> own = plan.format->thinking_tags();
  const std::optional<ThinkingTags> open = FindOpenThinking(text, continued, own);
  rules.tags = open.value_or(own.value_or(kThinkingTags[0]));
  // A grammar lets only a reasoning model think, and only if the thinking has a place to go and the
  // template has not closed it.
  const bool may_think = plan.splits_reasoning && own && prompt.chat && prompt.starts_reply &&
                         !absl::StrContains(plan.prefix, own->end) &&
                         !StripSpace(text).ends_with(own->end);
  const bool has_grammar = plan.constraint && plan.constraint->guides();
  rules.thinking = open                        ? Thinking::kOpen
                   : may_think || !has_grammar ? Thinking::kPossible
                                               : Thinking::kNone;
  if (open || (prompt.chat && prompt.starts_reply)) rules.headers = plan.format->headers();
  // If the reply may be a call, the model chooses the channel. A grammar then has both headers.
  if (has_grammar ? plan.constraint->calls != Calls::kFree : !prompt.tools.is_null())
    rules.headers.answer = "";
  return rules;
}

}  // namespace

absl::StatusOr<ReplyPlan> PlanReply(TaskKind kind, const Prompt& prompt, const TaskTools& tools,
                                    RowSettings& settings) {
  const ResponseOptions& options = tools.options.response;
  const ToolChoice& choice = settings.tool_choice;
  const bool is_request = kind == wire::kOpenAi;
  const bool has_tools = !prompt.tools.is_null();
  const bool constrained = settings.constraint != nullptr || choice.needs_call();
  const bool must_parse_calls = choice.kind != ToolChoice::Kind::kNone &&
                                (is_request ? has_tools : options.parse_tool_calls.value_or(false));
  const bool returns_messages = options.messages && !is_request;
  if (!settings.split_reasoning && !options.parse_json.value_or(false) && !returns_messages &&
      !must_parse_calls && !constrained && !settings.thinking_budget) {
    return ReplyPlan();
  }

  ReplyPlan plan{.splits_reasoning = settings.split_reasoning ||
                                     (constrained && (is_request || options.splits_constrained))};
  const bool needs_calls = has_tools && (choice.needs_call() || must_parse_calls);
  if (needs_calls) RETURN_IF_ERROR(tools.replies->format().status());
  plan.format = &tools.replies->format_or_thinking();
  if (needs_calls && !plan.format->knows_calls()) return Invalid(kUnknownCalls);
  // A constrained answer may look like a call, and is none unless the grammar lets it be one.
  const bool may_call =
      settings.constraint == nullptr || (settings.constraint->is_json() && has_tools);
  plan.parses_calls =
      choice.needs_call() ||
      (may_call && plan.format->knows_calls() && choice.kind != ToolChoice::Kind::kNone &&
       (must_parse_calls || (returns_messages && has_tools)));
  plan.has_place_for_calls = must_parse_calls;
  if (!is_request && !options.transcript && options.parse_json == false &&
      settings.constraint != nullptr && settings.constraint->is_json()) {
    tools.console.Notice(
        "some rows ask for JSON, and this job has no column for its value; a new job gets one with "
        "--parse-json");
  }
  if (returns_messages) {
    plan.thinking_key = tools.prompts.ThinkingKey();
    if (!plan.thinking_key && plan.splits_reasoning) plan.thinking_key = "reasoning_content";
  }

  const std::string text = tools.prompts.TextOf(prompt);
  const bool continued = prompt.continues_message;
  plan.prefix = plan.format->PrefixOf(text, continued);
  plan.opens_thinking = FindOpenThinking(text, continued).has_value();
  if (const auto tags = FindOpenThinking(text, /*continued=*/false, plan.format->thinking_tags()))
    plan.opening = text.substr(text.rfind(tags->start));
  ASSIGN_OR_RETURN(plan.constraint, SpecFor(settings, prompt.tools, plan.parses_calls));
  if (constrained && settings.stop.end_tokens.empty())
    return Invalid("a constrained response needs an end token, so ignore_eos cannot go with it");
  if (constrained) {
    plan.constraint->may_start_with_space =
        !settings.stop.continues_text && tools.replies->drops_first_space();
  }
  if (plan.constraint || settings.thinking_budget)
    plan.guide = RulesFor(plan, prompt, text, settings, continued);
  if (constrained && plan.guide->thinking == Thinking::kOpen && !plan.splits_reasoning)
    return Invalid(
        "the prompt opens the model's thinking, so a constraint needs --split-reasoning");
  if (plan.splits_reasoning && !(constrained && plan.guide->thinking == Thinking::kNone)) {
    const bool is_open =
        FindOpenThinking(text, continued, plan.format->thinking_tags()).has_value();
    settings.stop.thinking = is_open ? Thinking::kOpen : Thinking::kPossible;
  }
  return plan;
}

absl::Status CheckReplyFlags(const TaskTools& tools) {
  const TaskOptions& options = tools.options;
  ASSIGN_OR_RETURN(RowSettings settings,
                   SettleRow(options.sampling, /*chat=*/true, options, tools.config));
  if (options.response.parse_tool_calls == true || !options.response.response_template.is_null()) {
    RETURN_IF_ERROR(tools.replies->format().status());
    if (options.response.parse_tool_calls == true && !tools.replies->format()->knows_calls())
      return Invalid(kUnknownCalls);
  }
  if (settings.thinking_budget && !tools.replies->format_or_thinking().thinking_tags()) {
    tools.console.Notice(
        "this model's template shows no thinking, so --thinking-budget applies only where a "
        "prompt or a response opens it with <think>");
  }
  if (settings.constraint != nullptr && settings.constraint->kind == Constraint::Kind::kOneOf &&
      ParseJson(settings.constraint->text)->size() == 1) {
    tools.console.Notice(
        "--one-of has only one choice; give each as a word of its own, as in --one-of yes no");
  }
  // Without tools of the job's, it is each row that is checked against the choice.
  if (options.prompt.tools.is_null() && settings.tool_choice.needs_call())
    settings.tool_choice = {};
  const Prompt prompt{
      .chat = true, .starts_reply = true, .text = "", .tools = options.prompt.tools};
  ASSIGN_OR_RETURN(const ReplyPlan plan, PlanReply(wire::kGenerate, prompt, tools, settings));
  if (!plan.constraint) return absl::OkStatus();
  const auto future = tools.replies->constraints().Get(*plan.constraint, plan.format);
  const absl::StatusOr<CompiledConstraint>& compiled = future->get();
  RETURN_IF_ERROR(compiled.status());
  for (const std::string& notice : compiled->Notices()) tools.console.Notice(notice);
  return absl::OkStatus();
}

}  // namespace chorus
