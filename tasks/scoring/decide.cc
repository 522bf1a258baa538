#include "tasks/scoring/decide.h"

#include <algorithm>
#include <cmath>

#include "tasks/earlier_job.h"
#include "tasks/generate/reply_tools.h"
#include "text/tokenizer/thinking.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// The state comes first, so that all of a row's questions share it as a cached prefix.
constexpr std::string_view kDefaultWording = R"({{ state }}

{{ instructions }}
{% for option in options if option.text %}
{{ option.label }}: {{ option.text }}
{% endfor %}
Answer with only {{ labels[:-1] | join(", ") }} or {{ labels[-1] }}.)";

constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

void AddIfOneToken(const std::string& text, const Tokenizer& tokenizer,
                   std::vector<Decider::Label>& labels) {
  const absl::StatusOr<std::vector<TokenId>> ids =
      tokenizer.Encode(text, /*add_special_tokens=*/false);
  const std::optional<TokenId> id =
      ids.ok() && ids->size() == 1 ? ids->front() : tokenizer.FindToken(text);
  // Skip duplicates: a tokenizer that ignores case gives "A" and "a" the same id.
  if (id && std::ranges::count(labels, *id, &Decider::Label::id) == 0)
    labels.push_back({text, *id});
}

// What stands beside an option's label.
std::string OptionText(const Question& question, const Question::Option& option,
                       std::string_view label) {
  std::string name = question.kind == Question::Kind::kChoice ? option.name : "";
  if (question.kind == Question::Kind::kYesNo && label.size() == 1)
    name = option.name == "true" ? "Yes" : "No";
  if (name.empty() || option.description.empty()) return name + option.description;
  return absl::StrCat(name, " (", option.description, ")");
}

class DecideWork final : public ScoringWork {
 public:
  explicit DecideWork(const TaskTools& tools) : tools_(tools), requests_(wire::kDecide, tools) {}

  absl::Status Add(const Question& question, const Prompt& worded,
                   std::span<const Decider::Label> labels) {
    RETURN_IF_ERROR(CheckRoomAfter(worded, tools_));
    Asked& asked = asked_.emplace_back(Asked{question});
    for (const Decider::Label& label : labels) asked.label_ids.push_back(label.id);
    RETURN_IF_ERROR(tools_.prompts.CheckIds(worded.ids));
    RETURN_IF_ERROR(tools_.prompts.CheckIds(asked.label_ids));
    for (const TokenId id : asked.label_ids)
      RETURN_IF_ERROR(requests_.AddCandidate(worded.ids, id));
    prompt_tokens += std::ssize(worded.ids);
    if (tools_.options.response.token_ids) asked.prompt_ids = worded.ids;
    if (asked_.size() == 1) prompt = worded;
    return absl::OkStatus();
  }

  std::vector<Request> NextRequests(std::span<const Completion>) override {
    return requests_.Take();
  }

  void SetAnswer(std::span<const Completion> done, wire::Result& result) const override {
    const TokenScores scores = ScoreRequests::Join(done);
    std::span<const float> left = scores.logprobs;
    for (const Asked& asked : asked_) {
      Answer(asked, left.first(asked.label_ids.size()), *result.mutable_decision()->add_answers());
      left = left.subspan(asked.label_ids.size());
    }
  }

 private:
  struct Asked {
    Question question;
    std::vector<TokenId> label_ids;
    std::vector<TokenId> prompt_ids;  // only with --return-token-ids
  };

  void Answer(const Asked& asked, std::span<const float> logprobs,
              wire::Decision::Answer& answer) const {
    const Question& question = asked.question;
    const size_t best = std::ranges::max_element(logprobs) - logprobs.begin();
    const auto weight = [&](size_t i) { return std::exp(double{logprobs[i]} - logprobs[best]); };
    double total = 0;
    for (size_t i = 0; i < logprobs.size(); ++i) total += weight(i);

    double level = 0;
    for (size_t i = 0; i < logprobs.size(); ++i) {
      wire::Decision::Option& option = *answer.add_options();
      option.set_name(question.options[i].name);
      option.set_probability(static_cast<float>(weight(i) / total));
      level += static_cast<double>(i) * weight(i) / total;
    }
    answer.set_question(question.name);
    answer.set_type(question.type);
    if (question.kind == Question::Kind::kYesNo) answer.set_yes(answer.options(0).probability());
    if (question.kind == Question::Kind::kChoice) answer.set_choice(question.options[best].name);
    if (question.kind == Question::Kind::kRating) answer.set_level(static_cast<float>(level));
    const auto count = static_cast<double>(logprobs.size());
    double confidence = (count / total - 1) / (count - 1);
    if (question.kind == Question::Kind::kRating) {
      // The mean distance from the likeliest level, over a uniform distribution's from its middle.
      double distance = 0;
      double even_distance = 0;
      for (size_t i = 0; i < logprobs.size(); ++i) {
        distance += weight(i) / total * std::abs(1.0 * i - best);
        even_distance += std::abs(i - (count - 1) / 2) / count;
      }
      confidence = std::max(0.0, 1 - distance / even_distance);
    }
    answer.set_confidence(static_cast<float>(confidence));
    answer.set_label_mass(
        static_cast<float>(std::min(total * std::exp(double{logprobs[best]}), 1.0)));
    if (!tools_.options.response.token_ids) return;
    SetIds(asked.prompt_ids, *answer.mutable_prompt_ids());
    SetIds(asked.label_ids, *answer.mutable_label_ids());
  }

  const TaskTools& tools_;
  ScoreRequests requests_;
  std::vector<Asked> asked_;
};

}  // namespace

absl::StatusOr<PromptTemplate> CompileWording(const TaskTools& tools) {
  const ScoringOptions& options = tools.options.scoring;
  return PromptTemplate::Compile(options.wording_path.empty() ? kDefaultWording : options.wording,
                                 tools.text.template_time);
}

absl::StatusOr<Decider> Decider::Create(const TaskTools& tools) {
  const ScoringOptions& options = tools.options.scoring;
  if (!options.questions.is_null())
    RETURN_IF_ERROR(Annotate(ReadQuestions(options.questions, /*padded=*/false).status(),
                             options.questions_path));
  ASSIGN_OR_RETURN(PromptTemplate wording, CompileWording(tools));
  return Decider(tools, std::move(wording));
}

Decider::Decider(const TaskTools& tools, PromptTemplate wording)
    : tools_(&tools), wording_(std::move(wording)) {
  for (const char letter : kLetters) AddIfOneToken({letter}, *tools.text.tokenizer, letters_);
  for (const char* word : {"Yes", "No"}) AddIfOneToken(word, *tools.text.tokenizer, yes_and_no_);
}

// Fewer than the options if the tokenizer lacks letters.
std::span<const Decider::Label> Decider::LabelsOf(const Question& question) const {
  if (question.kind == Question::Kind::kYesNo && yes_and_no_.size() == 2) return yes_and_no_;
  return std::span(letters_).first(std::min(letters_.size(), question.options.size()));
}

absl::StatusOr<Prompt> Decider::Word(const Row& row, const Question& question,
                                     Json& variables) const {
  const std::span<const Label> labels = LabelsOf(question);
  if (labels.size() < question.options.size())
    return Invalid("the tokenizer has labels for only ", labels.size(), " options");
  variables.update({{"name", question.name},
                    {"type", question.kind == Question::Kind::kYesNo ? "noul" : question.type},
                    {"instructions", question.instructions},
                    {"labels", Json::array()},
                    {"options", Json::array()}});
  for (size_t i = 0; i < labels.size(); ++i) {
    const Question::Option& option = question.options[i];
    variables["labels"].push_back(labels[i].text);
    variables["options"].push_back({{"label", labels[i].text},
                                    {"name", option.name},
                                    {"description", option.description},
                                    {"text", OptionText(question, option, labels[i].text)}});
  }
  ASSIGN_OR_RETURN(const std::string message, wording_.Render(row, variables));
  ASSIGN_OR_RETURN(Prompt prompt, tools_->prompts.Ask(row, message));
  const std::string text = tools_->prompts.TextOf(prompt);
  // The next token must be the label. Some templates always open a thinking block, which we close,
  // and gpt-oss starts an answer with a header.
  std::string lead;
  if (const std::optional<ThinkingTags> tags = FindOpenThinking(text, /*continued=*/false)) {
    lead = absl::StrCat("\n", tags->end, "\n\n");
  } else if (prompt.chat && tools_->replies->thinks_in_channel()) {
    lead = tools_->replies->format_or_thinking().headers().answer;
  }
  ASSIGN_OR_RETURN(const std::vector<TokenId> ids,
                   tools_->text.tokenizer->Encode(lead, /*add_special_tokens=*/false));
  prompt.ids.insert(prompt.ids.end(), ids.begin(), ids.end());
  return prompt;
}

PreparedWork Decider::Prepare(const Row& row) const {
  RETURN_IF_ERROR(CheckEarlierResult(row, tools_->options.prompt.prompt_column));
  for (const std::string& name : wording_.names()) RETURN_IF_ERROR(CheckEarlierResult(row, name));
  ASSIGN_OR_RETURN(const std::string column, tools_->prompts.ChooseColumn(row));
  Json variables = {{"state", PlainText(row.Unpadded(*row.FindColumn(column)))}};
  if (StripSpace(variables["state"].get_ref<const std::string&>()).empty())
    return Invalid("the state is empty");

  const Json* own = row.FindColumn("questions");
  const bool has_own = own != nullptr && !own->is_null() && *own != Json("");
  const Json& shared = tools_->options.scoring.questions;
  if (!has_own && shared.is_null())
    return Invalid("the row has no questions; give them in a column, or with --questions");
  if (has_own && !shared.is_null())
    tools_->console.Notice("rows that have questions of their own don't get those of --questions");
  ASSIGN_OR_RETURN(
      const std::vector<Question> questions,
      ReadQuestions(has_own ? Unpacked(*own) : shared, has_own && row.kind == RowKind::kTable));

  auto work = std::make_unique<DecideWork>(*tools_);
  for (const Question& question : questions) {
    const absl::StatusOr<Prompt> worded = Word(row, question, variables);
    RETURN_IF_ERROR(
        Annotate(worded.ok() ? work->Add(question, *worded, LabelsOf(question)) : worded.status(),
                 "question " + Abbreviate(question.name, 80)));
  }
  work->prompt.column = column;
  return work;
}

}  // namespace chorus
