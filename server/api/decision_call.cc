#include "server/api/decision_call.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "data/output/answer_json.h"
#include "server/api/fields.h"
#include "tasks/results.h"
#include "tasks/row_packer.h"
#include "tasks/scoring/decide.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus::server {
namespace {

constexpr size_t kMaxQuestions = 400;  // as in OpenAI's API

Json ShortestJson(float value) { return *ParseJson(FloatText(value)); }

class DecisionCall : public Call {
 public:
  // `questions` is as chorus decide takes it.
  absl::Status Ask(const Json& state, const Json& questions, const Json* given_variables,
                   const TaskTools& tools) {
    if (questions.size() > kMaxQuestions)
      return Invalid("there are ", questions.size(), " questions, and the limit is ",
                     kMaxQuestions);
    RETURN_IF_ERROR(ReadQuestions(questions, /*padded=*/false).status());
    Json variables = tools.options.prompt.template_arguments;
    if (given_variables != nullptr) {
      if (!given_variables->is_object() || given_variables->size() > kMaxNamedThings)
        return Invalid("chat_template_kwargs must be an object of at most ", kMaxNamedThings,
                       " keys");
      variables.update(*given_variables);
    }
    TurnThinkingOff(variables);
    const Row row{.columns = {{"prompt", PlainText(state)},
                              {"questions", questions},
                              {"chat_template_kwargs", std::move(variables)}}};
    kind = wire::kDecide;
    const RowPacker packer(kind, tools);
    prompts.push_back({packer.Pack(row), packer.PrefixKeys(row)});
    return absl::OkStatus();
  }

 protected:
  static Json Envelope(const Stamp& stamp, const wire::Result& result, Json answers) {
    return {{"model", stamp.model},
            {"answers", std::move(answers)},
            {"usage", {{"input_tokens", result.prompt_tokens()}, {"output_tokens", 0}}},
            {"metadata", {{"weight_version", stamp.weight_version}}}};
  }
};

class SystemOneCall final : public DecisionCall {
 public:
  SystemOneCall(Json questions, const TaskOptions& options)
      : questions_(std::move(questions)), options_(options) {}

  std::string Body(const Stamp& stamp, std::span<const wire::Result> results) const override {
    Json answers = *ParseJson(DecisionJson(results[0].decision(), options_));
    for (const auto& [question, answer] : answers.items()) {
      if (answer["type"] != "score") continue;
      for (const auto& [level, text] : questions_.at(question).at("criteria").items())
        answer["legend"][level] = text;
    }
    Json body = {{"id", absl::StrCat("decision-", stamp.id)},
                 {"object", "structured_decision"},
                 {"created", stamp.created}};
    body.update(Envelope(stamp, results[0], std::move(answers)));
    return DumpJson(body);
  }

 private:
  const Json questions_;
  const TaskOptions& options_;
};

// What the answer to one of OpenAI's questions repeats of it.
struct AskedQuestion {
  Json name;
  std::string type;
  std::vector<Json> options;  // each choice's value, or each level's label
};

class OpenAiDecisionCall final : public DecisionCall {
 public:
  explicit OpenAiDecisionCall(std::vector<AskedQuestion> asked) : asked_(std::move(asked)) {}

  std::string Body(const Stamp& stamp, std::span<const wire::Result> results) const override {
    const wire::Result& result = results[0];
    Json answers = Json::array();
    for (const wire::Decision::Answer& answer : result.decision().answers())
      answers.push_back(AnswerTo(asked_.at(answers.size()), answer));
    Json body = Envelope(stamp, result, std::move(answers));
    const int64_t cached = std::min(UsageOf(result).cached_prompt_tokens, result.prompt_tokens());
    body["usage"].update(
        {{"total_tokens", result.prompt_tokens()},
         {"input_tokens_details", {{"cached_tokens", cached}, {"cache_write_tokens", 0}}},
         {"output_tokens_details", {{"reasoning_tokens", 0}}}});
    return DumpJson(body);
  }

 private:
  static Json AnswerTo(const AskedQuestion& asked, const wire::Decision::Answer& answer) {
    Json json = {{"type", asked.type}, {"name", asked.name}};
    if (answer.has_yes()) {
      json["probability"] = ShortestJson(answer.yes());
      return json;
    }
    if (answer.has_level()) json["score"] = ShortestJson(answer.level());
    Json probabilities = Json::array();
    for (int i = 0; i < answer.options_size(); ++i) {
      const Json& option = asked.options.at(i);
      if (answer.has_choice() && answer.options(i).name() == answer.choice())
        json["choice"] = option;
      probabilities.push_back(answer.has_level() ? Json{{"value", i}, {"label", option}}
                                                 : Json{{"value", option}});
      probabilities.back()["probability"] = ShortestJson(answer.options(i).probability());
    }
    json["probabilities"] = std::move(probabilities);
    json["confidence"] = ShortestJson(answer.confidence());
    return json;
  }

  const std::vector<AskedQuestion> asked_;
};

// A string, or a list of parts, as one text.
absl::StatusOr<std::string> TextOfParts(const Json* content, std::string_view where) {
  if (content != nullptr && content->is_string()) return content->get<std::string>();
  if (content == nullptr || !content->is_array())
    return Invalid(where, " must be a string or a list of parts");
  std::vector<std::string> texts;
  for (const Json& part : *content) {
    const Json* text = nullptr;
    for (const char* key : {"text", "refusal", "data"}) text = text ? text : FindMember(part, key);
    if (text == nullptr)
      return Unsupported(where, " has the part ", PreviewJson(part),
                         "; chorus reads only text and JSON");
    texts.push_back(PlainText(*text));
  }
  return absl::StrJoin(texts, "\n");
}

// Messages become paragraphs, which name their roles unless all are the user's. A tool's call or
// output is shown as its JSON.
absl::StatusOr<std::string> TextOfInput(const Json& input) {
  if (input.is_string()) return input.get<std::string>();
  if (!input.is_array())
    return Invalid("input is ", PreviewJson(input), "; expected a string or a list");
  const bool only_user = std::all_of(input.begin(), input.end(), [](const Json& item) {
    const Json* role = FindMember(item, "role");
    return role != nullptr && *role == "user";
  });
  std::vector<std::string> paragraphs;
  for (const Json& item : input) {
    if (const Json* role = FindMember(item, "role")) {
      ASSIGN_OR_RETURN(const std::string text,
                       TextOfParts(FindMember(item, "content"), "a message's content"));
      paragraphs.push_back(only_user ? text : absl::StrCat(PlainText(*role), ": ", text));
    } else if (FindMember(item, "call_id") != nullptr) {
      if (const Json* output = FindMember(item, "output"))
        RETURN_IF_ERROR(TextOfParts(output, "a tool's output").status());
      paragraphs.push_back(DumpJson(item));
    } else {
      return Invalid("input has ", PreviewJson(item),
                     "; expected a message, or a tool's call or output");
    }
  }
  return absl::StrJoin(paragraphs, "\n\n");
}

// Reads the choices or the levels, and returns them as the criteria of chorus decide.
absl::StatusOr<Json> ReadCriteria(const Json& list, const std::string& prefix,
                                  AskedQuestion& asked) {
  const bool is_choice = asked.type == "choice";
  std::vector<std::string> descriptions;
  for (const Json& entry : list) {
    Fields fields(entry, absl::StrCat(prefix, "[", descriptions.size(), "]."));
    const char* key = is_choice ? "value" : "label";
    const Json* value = fields.Any(key);
    if (value == nullptr || !(value->is_string() || (is_choice && value->is_boolean()))) {
      fields.Reject(key, is_choice ? "a string, true or false" : "a string");
    } else if (is_choice && std::ranges::count(asked.options, *value) > 0) {
      fields.Reject(key, "a value that no other choice has");
    }
    descriptions.push_back(fields.Text("description").value_or(""));
    RETURN_IF_ERROR(fields.Finish());
    asked.options.push_back(*value);
  }
  // Beside true and false, strings are quoted, as "true" is then another choice.
  const bool quotes = std::ranges::any_of(asked.options, &Json::is_boolean);
  Json criteria = is_choice ? Json::object() : Json::array();
  for (size_t i = 0; i < descriptions.size(); ++i) {
    const std::string name = quotes ? DumpJson(asked.options[i]) : PlainText(asked.options[i]);
    if (is_choice) {
      criteria[name] = descriptions[i];
    } else {
      criteria.push_back(descriptions[i].empty() ? name
                                                 : absl::StrCat(name, " (", descriptions[i], ")"));
    }
  }
  return criteria;
}

// Returns it as chorus decide takes it.
absl::StatusOr<Json> ReadOpenAiQuestion(const Json& given, const std::string& prefix,
                                        AskedQuestion& asked) {
  Fields fields(given, prefix);
  if (const auto name = fields.Text("name")) asked.name = *name;
  asked.type = fields.Text("type").value_or("");
  const char* list_name = asked.type == "choice" ? "choices" : "levels";
  const Json* list = nullptr;
  if (asked.type == "choice" || asked.type == "score") {
    list = fields.Any(list_name);
    if (list == nullptr || !list->is_array() || list->size() < 2 || list->size() > kMaxOptions)
      fields.Reject(list_name, absl::StrCat("a list of 2 to ", kMaxOptions));
  } else if (asked.type != "predicate") {
    fields.Reject("type", "predicate, choice or score");
  }
  const Json* instructions = fields.Any("instructions");
  RETURN_IF_ERROR(fields.Finish());
  Json question = {{"type", list != nullptr ? asked.type : "noul"}};
  ASSIGN_OR_RETURN(question["instructions"], TextOfParts(instructions, prefix + "instructions"));
  if (list != nullptr) {
    ASSIGN_OR_RETURN(question["criteria"], ReadCriteria(*list, prefix + list_name, asked));
  }
  return question;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Call>> MakeSystemOneCall(const Json& body, const TaskTools& tools) {
  Fields fields(body);
  const Json* state = fields.Any("state");
  const Json* questions = fields.Any("questions");
  if (state == nullptr) fields.Reject("state", "text or JSON");
  if (questions == nullptr) fields.Reject("questions", "an object of named questions");
  const Json* variables = fields.Any("chat_template_kwargs");
  const std::string name = fields.Text("request_id").value_or("");
  fields.Skip({"model"});
  fields.Only("priority", 0);
  fields.Only("joint", false);
  if (name.size() > kMaxRequestNameBytes)
    fields.Reject("request_id", absl::StrCat("at most ", kMaxRequestNameBytes, " bytes"));
  RETURN_IF_ERROR(fields.Finish());
  auto call = std::make_unique<SystemOneCall>(*questions, tools.options);
  call->name = name;
  RETURN_IF_ERROR(call->Ask(*state, *questions, variables, tools));
  return call;
}

absl::StatusOr<std::unique_ptr<Call>> MakeDecisionsCall(const Json& body, const TaskTools& tools) {
  Fields fields(body);
  const Json* input = fields.Any("input");
  const Json* list = fields.Any("questions");
  if (input == nullptr) fields.Reject("input", "a string or a list");
  if (list == nullptr || !list->is_array() || list->empty() || list->size() > kMaxQuestions)
    fields.Reject("questions", absl::StrCat("a list of 1 to ", kMaxQuestions));
  const Json* variables = fields.Any("chat_template_kwargs");
  fields.Skip({"model", "safety_identifier", "prompt_cache_key", "prompt_cache_options"});
  RETURN_IF_ERROR(fields.Finish());
  ASSIGN_OR_RETURN(const std::string state, TextOfInput(*input));
  // By number, as their own names may be missing or the same.
  Json questions = Json::object();
  std::vector<AskedQuestion> asked(list->size());
  for (size_t i = 0; i < asked.size(); ++i) {
    ASSIGN_OR_RETURN(questions[absl::StrCat(i)],
                     ReadOpenAiQuestion((*list)[i], absl::StrCat("questions[", i, "]."), asked[i]));
  }
  auto call = std::make_unique<OpenAiDecisionCall>(std::move(asked));
  RETURN_IF_ERROR(call->Ask(state, questions, variables, tools));
  return call;
}

}  // namespace chorus::server
