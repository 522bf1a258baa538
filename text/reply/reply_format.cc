#include "text/reply/reply_format.h"

#include <algorithm>

#include "text/reply/built_in_formats.h"
#include "text/reply/call_grammar.h"
#include "text/reply/call_probe.h"
#include "text/reply/control_tokens.h"
#include "text/reply/regions.h"
#include "text/reply/reply_reader.h"
#include "text/reply/thinking_split.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using reply::BuiltInFormat;
using reply::Field;
using reply::ProbeCalls;
using reply::ResponseTemplate;

// Of the text before the reply, enough for a marker that the reply completes.
constexpr size_t kMaxUnfinishedMarkerBytes = 128;

// The pair of kThinkingTags whose closing tag ends `field`, or null.
const ThinkingTags* CommonTagsOf(const Field& field) {
  if (!field.holds_thinking() || !field.close) return nullptr;
  for (const ThinkingTags& tags : kThinkingTags) {
    const std::string text = absl::StrCat("\n", tags.end, "\n\n");
    reply::StepBudget budget(text.size());
    const auto match = reply::Search(*field.close, text, budget).From(0).value_or(std::nullopt);
    if (match && match->begin <= 1 && match->end > tags.end.size()) return &tags;
  }
  return nullptr;
}

std::optional<ProbeCalls> FirstProbeCalls(const ResponseTemplate& format,
                                          std::span<const std::string> turns) {
  for (const std::string& turn : turns) {
    if (std::optional<ProbeCalls> calls = reply::FindProbeCalls(format, turn)) return calls;
  }
  return std::nullopt;
}

}  // namespace

struct ReplyFormat::State {
  // Takes a template that is not ours.
  void Adopt(ResponseTemplate adopted, std::span<const std::string> turns) {
    // The common tags follow the same rules for all models, whatever a template says of them.
    std::erase_if(adopted.fields, [&](const Field& field) {
      const ThinkingTags* tags = CommonTagsOf(field);
      if (tags != nullptr) thinking_tags = *tags;
      return tags != nullptr;
    });
    format = std::move(adopted);
    sees_end_token = true;
    for (const Field& field : format->fields) {
      if (!field.holds_thinking()) continue;
      has_own_thinking = true;
      if (field.open && field.close && field.open->literal() && field.close->literal())
        thinking_tags = {*field.open->literal(), *field.close->literal()};
    }
    const auto content = std::ranges::find(format->fields, "content", &Field::name);
    if (has_own_thinking && format->start_anchor.literal() && content != format->fields.end() &&
        content->open && content->open->literal()) {
      headers = {*format->start_anchor.literal(), *content->open->literal()};
    }
    probe = FirstProbeCalls(*format, turns);
    if (!turns.empty()) return;
    for (const BuiltInFormat& family : reply::BuiltInFormats()) {
      if (probe) break;
      probe = reply::FindProbeCalls(*format, family.traits.sample);
      if (probe) probe->ends_turn = false;
    }
  }

  void ChooseBuiltIn(const ChatTemplate& chat_template, std::span<const std::string> turns) {
    for (const BuiltInFormat& family : reply::BuiltInFormats()) {
      const reply::FormatTraits& traits = family.traits;
      if (!turns.empty() && !traits.trusts_sign) {
        probe = FirstProbeCalls(family.format, turns);
      } else if (!traits.sign.empty() && chat_template.Mentions(traits.sign)) {
        probe = reply::FindProbeCalls(family.format, traits.sample);
      }
      if (!probe) continue;
      probe->ends_turn = false;  // our templates leave the end token out
      format = family.format;
      name = family.name;
      has_own_thinking = traits.channel.has_value();
      thinking_tags = traits.channel;
      headers = traits.headers;
      call_end = traits.call_end;
      return;
    }
  }

  reply::ControlTokens controls;
  std::string_view name = "none";
  std::optional<ResponseTemplate> format;
  bool sees_end_token = false;
  bool has_own_thinking = false;
  std::optional<ThinkingTags> thinking_tags;
  MessageHeaders headers;
  std::string_view call_end;
  std::optional<ProbeCalls> probe;
};

ReplyFormat::ReplyFormat() : ReplyFormat(ThinkingOnly(nullptr)) {}

ReplyFormat ReplyFormat::ThinkingOnly(const Tokenizer* tokenizer) {
  return ReplyFormat(std::make_shared<const State>(reply::ControlTokens(tokenizer)));
}

absl::StatusOr<ReplyFormat> ReplyFormat::Load(const Json& given,
                                              const std::filesystem::path& settings_folder,
                                              const ChatTemplate* chat_template,
                                              const Tokenizer& tokenizer) {
  const std::filesystem::path file = settings_folder / "tokenizer_config.json";
  ASSIGN_OR_RETURN(const Json settings,
                   settings_folder.empty() ? Json::object() : ReadOptionalJsonObject(file));
  auto state = std::make_shared<State>(reply::ControlTokens(&tokenizer));
  const std::vector<std::string> turns =
      chat_template != nullptr ? reply::RenderProbes(*chat_template) : std::vector<std::string>();

  const bool is_given = !given.is_null();
  if (const Json* spec = is_given ? &given : FindMember(settings, "response_template")) {
    ASSIGN_OR_RETURN(
        ResponseTemplate format,
        Annotate(ResponseTemplate::Create(*spec),
                 is_given ? "the response template" : file.string() + ": response_template"));
    state->Adopt(std::move(format), turns);
    state->name = is_given ? "given" : "the tokenizer's";
  } else if (chat_template != nullptr) {
    state->ChooseBuiltIn(*chat_template, turns);
  }
  if (state->format) {
    state->controls = {tokenizer, chat_template, FindMember(settings, "chat_control_tokens")};
  }
  for (const ThinkingTags& tags : kThinkingTags) {
    if (!state->thinking_tags && chat_template != nullptr &&
        (chat_template->Mentions(tags.start) || chat_template->Mentions(tags.end)))
      state->thinking_tags = tags;
  }
  return ReplyFormat(std::move(state));
}

std::string ReplyFormat::PrefixOf(std::string_view prompt, bool continued_final_message) const {
  if (const std::optional<ThinkingTags> tags = FindOpenThinking(prompt, continued_final_message))
    return std::string(tags->start);
  const std::optional<ResponseTemplate>& format = state_->format;
  // The header of a new turn opens no call, and most of our own templates know only calls.
  const bool may_be_open =
      continued_final_message || state_->sees_end_token || state_->has_own_thinking;
  if (!format || !may_be_open || FindInvalidUtf8(prompt) != std::string_view::npos) return "";
  const std::string_view turn = format->AfterLastAnchor(prompt).value_or("");
  const reply::Regions regions = FindRegions(*format, turn, reply::MarkersInValues::kSkipped);
  if (regions.list.empty()) return "";

  const reply::Region& last = regions.list.back();
  if (last.closed && last.body_end < last.end) return "";
  const std::string_view body = last.BodyIn(turn);
  if (!continued_final_message && !StripSpace(body).empty()) return "";
  if (last.field != nullptr && last.field->open) {
    if (last.closed) return "";
    // A call is needed whole. Of a text, the reply gets only what the model adds.
    const size_t end = last.field->holds_calls() ? last.end : last.body_begin;
    return std::string(turn.substr(last.begin, end - last.begin));
  }
  if (!continued_final_message) return "";
  size_t start = body.size() - std::min(body.size(), kMaxUnfinishedMarkerBytes);
  while (start < body.size() && IsContinuation(body[start])) ++start;
  return std::string(body.substr(start));
}

Reply ReplyFormat::Parse(const ReplyInput& input) const {
  const State& state = *state_;
  const std::string_view text = input.text;
  const ResponseTemplate* format = TemplateFor(input);
  if (format == nullptr && !input.splits_reasoning) return {.answer = std::string(text)};

  std::vector<reply::PlacedToken> tokens = state.controls.Place(input);
  if (!state.sees_end_token && !tokens.empty() && tokens.back().ends_reply) tokens.pop_back();
  const std::optional<reply::ThinkingSplit> thinking =
      SplitThinking(input, tokens, state.controls.tokenizer());
  const reply::ThinkingSplit split = thinking.value_or(reply::ThinkingSplit{"", 0, tokens});

  Reply result;
  // Decoded text is always valid, but the search must not rely on its callers for that.
  if (format != nullptr && FindInvalidUtf8(text) == std::string_view::npos) {
    const std::string prefix = thinking ? "" : RepairUtf8(input.prefix);
    const reply::MarkedText marked(state.controls, input, prefix, split.answer,
                                   split.answer_tokens);
    result = ReadReply(*format, marked, input);
  } else {
    result.answer = text.substr(split.answer);
  }
  if (!input.splits_reasoning) {
    result.answer.insert(0, text.substr(0, split.answer));
  } else if (!split.reasoning.empty()) {
    result.reasoning =
        absl::StrCat(split.reasoning, result.reasoning.empty() ? "" : "\n\n", result.reasoning);
  }
  return result;
}

const reply::ControlTokens& ReplyFormat::controls() const { return state_->controls; }

const ResponseTemplate* ReplyFormat::TemplateFor(const ReplyInput& input) const {
  const bool needed =
      (input.parses_calls && knows_calls()) || (input.splits_reasoning && state_->has_own_thinking);
  return needed && state_->format ? &*state_->format : nullptr;
}

bool ReplyFormat::knows_calls() const {
  return state_->format && std::ranges::any_of(state_->format->fields, &Field::holds_calls);
}

std::string_view ReplyFormat::name() const { return state_->name; }

std::optional<ThinkingTags> ReplyFormat::thinking_tags() const { return state_->thinking_tags; }

MessageHeaders ReplyFormat::headers() const { return state_->headers; }

std::optional<TokenId> ReplyFormat::call_end() const {
  if (state_->call_end.empty()) return std::nullopt;
  return state_->controls.tokenizer()->FindToken(state_->call_end);
}

Json ReplyFormat::AnswerGrammar(Json answer) const {
  return WithHeader(state_->headers.answer, state_->controls, std::move(answer));
}

absl::StatusOr<Json> ReplyFormat::CallGrammar(std::span<const CallableTool> tools,
                                              bool several) const {
  if (!knows_calls())
    return Unsupported("chorus doesn't know how this model writes calls; see --response-template");
  if (!state_->probe) {
    return Unsupported(
        "chorus can't make this model call a tool, as its chat template prints no call that the "
        "response template reads back");
  }
  return MakeCallGrammar(*state_->format, *state_->probe, state_->controls, tools, several);
}

}  // namespace chorus
