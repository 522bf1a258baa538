#include "text/reply/reply_reader.h"

#include <algorithm>

#include "text/reply/argument_types.h"
#include "text/reply/python_values.h"
#include "text/reply/regions.h"
#include "text/tokenizer/thinking.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

// `value` is OpenAI's {"function": {"name", "arguments"}}, or only the inner object.
absl::StatusOr<ToolCall> ToToolCall(const Json& value, const Field& field, const Json* tools) {
  const Json* inner = FindMember(value, "function");
  const Json& function = inner != nullptr && inner->is_object() ? *inner : value;
  const Json* name = FindMember(function, "name");
  if (name == nullptr || !IsFilledString(*name)) return Invalid("the call has no name");
  ToolCall call{.name = *name};
  // Llama's word for the arguments is "parameters".
  const char* arguments_key = function.contains("arguments") ? "arguments" : "parameters";
  Json arguments = function.value(arguments_key, Json::object());
  // Some models, such as Granite, at times write the object inside a string, as OpenAI's API does.
  if (arguments.is_string()) {
    absl::StatusOr<Json> unpacked = LoadJsonValue(arguments.get_ref<const std::string&>());
    if (unpacked.ok() && unpacked->is_object()) arguments = *std::move(unpacked);
  }
  if (!arguments.is_object())
    return Invalid("the call's arguments are not an object: ", PreviewJson(arguments));
  for (const auto& [key, member] : function.get_ref<const Json::object_t&>()) {
    if (key != "name" && key != arguments_key && key != "id" && key != "type")
      return Invalid("the call has ", PreviewJson(key), " outside its arguments");
  }
  if (tools != nullptr && !field.parser.has_marked_types())
    CastArguments(*tools, call.name, {field.parser.is_typed(), /*thorough=*/true}, arguments);
  call.arguments = DumpSpacedJson(arguments);
  for (const Json* holder : {&function, &value}) {
    if (const Json* id = FindMember(*holder, "id"))
      call.id = id->is_string() ? id->get<std::string>() : DumpJson(*id);
  }
  return call;
}

class ReplyReader {
 public:
  ReplyReader(const ResponseTemplate& format, const MarkedText& marked, const ReplyInput& input)
      : format_(format), marked_(marked), input_(input) {}

  Reply Read() && {
    const Regions regions = FindRegions(format_, marked_.text(), MarkersInValues::kSkipped);
    // Thinking that stays in the answer needs the markers that set the content off from it.
    keeps_markers_ =
        !input_.splits_reasoning && std::ranges::any_of(regions.list, [](const Region& region) {
          return region.field != nullptr && region.field->holds_thinking();
        });
    for (const Region& region : regions.list) ReadRegion(region);
    if (input_.parses_calls) NoteError(regions.status);
    reply_.answer = took_something_ ? JoinedPassages() : std::move(unchanged_);
    return std::move(reply_);
  }

 private:
  void NoteError(const absl::Status& status) {
    if (reply_.call_error.empty()) reply_.call_error = status.message();
  }

  void Keep(std::string_view text) {
    passages_.back() += text;
    unchanged_ += text;
  }
  void TakeOut() {
    took_something_ = true;
    passages_.emplace_back();
  }

  void ReadRegion(const Region& region) {
    const Field* field = region.field;
    const std::string_view whole = marked_.Visible(region.begin, region.end);
    const std::string_view body = marked_.Visible(region.body_begin, region.body_end);
    if (field != nullptr && field->holds_calls() && input_.parses_calls &&
        (field->open || !StripSpace(body).empty())) {
      ReadCalls(region);
    } else if (field != nullptr && field->holds_thinking() && input_.splits_reasoning) {
      const std::string_view thought = StripSpace(body);
      if (!thought.empty() && !reply_.reasoning.empty()) reply_.reasoning += "\n\n";
      reply_.reasoning += thought;
      TakeOut();
    } else if (keeps_markers_ || (field != nullptr && field->open && field->name != "content")) {
      Keep(whole);
    } else if (field == nullptr) {
      unchanged_ += whole;
      KeepWithoutHeaders(region);
    } else {
      unchanged_ += whole;
      if (field->open && !StripSpace(passages_.back()).empty()) passages_.emplace_back();
      passages_.back() += body;
      // In a format of channels, the answer's channel is no part of it, even if it is the only one.
      took_something_ |= field->open && input_.splits_reasoning &&
                         std::ranges::any_of(format_.fields, &Field::holds_thinking);
    }
  }

  // A reply of several messages, as gpt-oss writes it, repeats the start anchor between them.
  void KeepWithoutHeaders(const Region& region) {
    const std::string_view text = region.BodyIn(marked_.text());
    budget_.Allow(text.size());
    const std::vector<Match> headers =
        Search(format_.start_anchor, text, budget_).All().value_or(std::vector<Match>());
    size_t from = region.begin;
    for (const Match& header : headers) {
      passages_.back() += marked_.Visible(from, region.begin + header.begin);
      from = region.begin + header.end;
    }
    passages_.back() += marked_.Visible(from, region.end);
  }

  absl::StatusOr<Json> ValueOfCalls(const Region& region) {
    const Field& field = *region.field;
    // Without its closing marker, a list of tags doesn't show whether more were to come.
    const bool cut_short =
        !region.closed && !input_.end_token && region.end == marked_.text().size();
    if (cut_short && field.close && !field.parser.is_typed())
      return Invalid("the call was cut short");
    const size_t end = std::max(region.body_begin, std::min(region.body_end, marked_.reply_end()));
    const std::string_view body = marked_.text().substr(region.body_begin, end - region.body_begin);
    budget_.Allow(region.end - region.begin);
    absl::StatusOr<Json> value = field.ValueOf(body, region.captures, Leftovers::kRefused, budget_);
    // A grammar can't make the model write the markers between arguments as tokens.
    if (const std::string spelled = WithoutBreaks(body); !value.ok() && spelled != body)
      value = field.ValueOf(spelled, region.captures, Leftovers::kRefused, budget_);
    if (!value.ok()) {
      return Annotate(value.status(),
                      cut_short ? "the call was cut short" : "the call is malformed");
    }
    RemoveBreaks(*value);
    if (!value->is_array()) return Json::array({*std::move(value)});
    if (value->empty()) return Invalid("the list of calls is empty");
    return value;
  }

  void ReadCalls(const Region& region) {
    const absl::StatusOr<Json> values = ValueOfCalls(region);
    NoteError(values.status());
    const size_t earlier_calls = reply_.tool_calls.size();
    std::vector<std::string> refused;
    for (size_t i = 0; values.ok() && i < values->size(); ++i) {
      absl::StatusOr<ToolCall> call = ToToolCall((*values)[i], *region.field, input_.tools);
      NoteError(call.status());
      if (call.ok()) {
        reply_.tool_calls.push_back(*std::move(call));
      } else {
        refused.push_back(DumpSpacedJson((*values)[i]));
      }
    }
    if (reply_.tool_calls.size() == earlier_calls) {
      Keep(marked_.WithMarkers(region.begin, region.end));
      return;
    }
    // The bad calls of a list that also has good ones have no markers of their own.
    passages_.insert(passages_.end(), refused.begin(), refused.end());
    TakeOut();
  }

  std::string JoinedPassages() const {
    const auto content = std::ranges::find(format_.fields, "content", &Field::name);
    const bool has_content = content != format_.fields.end();
    const bool strips = !has_content || content->parser.strips();
    std::string answer;
    for (std::string_view passage : passages_) {
      if (StripSpace(passage).empty()) continue;
      if (!answer.empty()) answer += has_content ? content->join.value_or("\n") : "\n";
      if (reply_.tool_calls.empty()) {  // as after the common tags of thinking
        passage.remove_prefix(passage.find_first_not_of(kSpaceBeforeAnswer));
      } else if (strips) {
        passage = StripSpace(passage);
      }
      answer += passage;
    }
    return answer;
  }

  const ResponseTemplate& format_;
  const MarkedText& marked_;
  const ReplyInput& input_;
  StepBudget budget_{0};
  bool keeps_markers_ = false;
  Reply reply_;
  bool took_something_ = false;
  std::vector<std::string> passages_ = {""};  // the text between what was taken out
  std::string unchanged_;                     // the answer if nothing was
};

}  // namespace

Reply ReadReply(const ResponseTemplate& format, const MarkedText& marked, const ReplyInput& input) {
  return ReplyReader(format, marked, input).Read();
}

}  // namespace chorus::reply
