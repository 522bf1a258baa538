#include "tasks/scoring/questions.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using QuestionOptions = std::vector<Question::Option>;

absl::StatusOr<QuestionOptions> ReadYesNo(const Json& criteria) {
  QuestionOptions options = {{"true"}, {"false"}};
  for (const auto& [key, value] : criteria.items()) {
    if (value.is_null()) continue;
    if (!criteria.is_object() || (key != "true" && key != "false"))
      return Invalid("criteria is ", PreviewJson(criteria), "; expected the keys true and false");
    options[key == "true" ? 0 : 1].description = PlainText(value);
  }
  return options;
}

absl::StatusOr<QuestionOptions> ReadChoice(const Json& criteria, bool padded) {
  const bool only_names = criteria.is_array() && std::ranges::all_of(criteria, &Json::is_string);
  if (!only_names && !criteria.is_object()) {
    return Invalid("criteria is ", PreviewJson(criteria),
                   "; expected an object of options and descriptions, or a list of options");
  }
  if (padded && !criteria.empty() && std::ranges::all_of(criteria, &Json::is_null))
    return Invalid(
        "in a table, a null description is no option; give descriptions, or a list of options");
  QuestionOptions options;
  absl::flat_hash_set<std::string> names;
  for (const auto& [key, value] : criteria.items()) {
    if (padded && value.is_null()) continue;
    options.push_back(only_names ? Question::Option{PlainText(value)}
                                 : Question::Option{key, PlainText(value)});
    if (!names.insert(options.back().name).second)
      return Invalid("the option ", PreviewJson(value), " is there twice");
  }
  return options;
}

absl::StatusOr<QuestionOptions> ReadLevels(const Json& criteria) {
  if (!criteria.is_array() || std::ranges::any_of(criteria, &Json::is_null))
    return Invalid("criteria is ", PreviewJson(criteria),
                   "; expected a list of levels, lowest first");
  QuestionOptions options;
  for (const Json& level : criteria)
    options.push_back({absl::StrCat(options.size()), PlainText(level)});
  return options;
}

absl::Status ReadQuestion(const Json& given, bool padded, Question& question) {
  if (!given.is_object()) return Invalid("it is ", PreviewJson(given), "; expected an object");
  for (const auto& [key, value] : given.items()) {
    if (key != "type" && key != "instructions" && key != "criteria" && !value.is_null())
      return Invalid("it has the key ", Abbreviate(key, 80),
                     "; expected type, instructions and criteria");
  }
  const Json criteria = given.value("criteria", Json());
  question.type = PlainText(given.value("type", Json()));
  question.instructions = PlainText(given.value("instructions", Json()));
  if (question.type == "noul" || question.type == "yes_no") {
    ASSIGN_OR_RETURN(question.options, ReadYesNo(criteria));
  } else if (question.type == "choice") {
    question.kind = Question::Kind::kChoice;
    ASSIGN_OR_RETURN(question.options, ReadChoice(criteria, padded));
  } else if (question.type == "score") {
    question.kind = Question::Kind::kRating;
    ASSIGN_OR_RETURN(question.options, ReadLevels(criteria));
  } else {
    return Invalid("type is ", PreviewJson(given.value("type", Json())),
                   "; expected noul, yes_no, choice or score");
  }
  if (StripSpace(question.instructions).empty()) return Invalid("it has no instructions");
  if (question.options.size() < 2 || question.options.size() > kMaxOptions)
    return Invalid("expected 2 to ", kMaxOptions, " options, and it has ", question.options.size());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Question>> ReadQuestions(const Json& questions, bool padded) {
  if (!questions.is_object())
    return Invalid("questions is ", PreviewJson(questions),
                   "; expected an object of named questions");
  std::vector<Question> all;
  for (const auto& [name, given] : questions.items()) {
    if (given.is_null()) continue;
    RETURN_IF_ERROR(Annotate(ReadQuestion(given, padded, all.emplace_back(Question{.name = name})),
                             "question " + Abbreviate(name, 80)));
  }
  if (all.empty()) return Invalid("questions is empty");
  return all;
}

std::string PlainText(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : DumpJson(value);
}

}  // namespace chorus
