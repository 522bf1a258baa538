#include "data/output/openai_choice.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "tasks/results.h"
#include "util/utf8.h"

namespace chorus {
namespace {

template <typename Items>
Items After(size_t count, Items items) {
  return {items.begin() + std::min(count, items.size()), items.end()};
}

std::string_view FinishReasonOf(const wire::Result& result) {
  const FinishReason reason = ReasonOf(result);
  if (reason == FinishReason::kInterrupted) return "abort";
  if (reason != FinishReason::kEos && reason != FinishReason::kStop) return "length";
  return result.generation().tool_calls().empty() ? "stop" : "tool_calls";
}

// SGLang's clients read the first key, and vLLM's the second.
void AddReasoning(std::string_view reasoning, JsonObjectText& object) {
  if (reasoning.empty()) return;
  object.AddText("reasoning_content", reasoning);
  object.AddText("reasoning", reasoning);
}

std::string CallsJson(const wire::Generation& made, bool numbered) {
  int index = 0;
  return ListText(made.tool_calls(), [&](const wire::Generation::ToolCall& call) {
    JsonObjectText function;
    function.AddText("name", call.name());
    function.AddText("arguments", call.arguments());
    JsonObjectText object;
    if (numbered) object.AddRaw("index", index++);
    object.AddText("id", call.id());
    object.AddText("type", "function");
    object.AddRaw("function", std::move(function).Close());
    return std::move(object).Close();
  });
}

// As vLLM gives them: a file of NumPy's, in Base64, that holds uint16[token][layer][expert].
std::string RoutedExpertsText(const wire::RoutedExperts& experts) {
  constexpr std::string_view kMagicAndVersion("\x93NUMPY\x01\x00", 8);
  constexpr uint16_t kHeaderBytes = 118;  // so that the values start at a multiple of 64
  const int per_token = std::max(experts.layers() * experts.per_layer(), 1);
  std::string header = absl::StrCat("{'descr': '<u2', 'fortran_order': False, 'shape': (",
                                    experts.ids_size() / per_token, ", ", experts.layers(), ", ",
                                    experts.per_layer(), ")}");
  header.resize(kHeaderBytes - 1, ' ');
  std::string file(kMagicAndVersion);
  const auto append = [&](int value) {
    file += static_cast<char>(value & 0xFF);
    file += static_cast<char>(value >> 8);
  };
  append(kHeaderBytes);
  absl::StrAppend(&file, header, "\n");
  for (const int32_t id : experts.ids()) append(id);
  return absl::Base64Escape(file);
}

}  // namespace

// What one delta, or the whole choice, shows.
struct ChoiceWriter::Gain {
  const wire::Piece* first = nullptr;  // in the first one
  std::string text;
  std::string_view reasoning;
  std::span<const TokenId> tokens;
};

ChoiceWriter::Gain ChoiceWriter::Start(const wire::Piece& first) {
  if (std::exchange(started_, true)) return {};
  Gain gain{.first = &first};
  if (!form_.options.echo()) return gain;
  gain.text = first.prompt_text();
  if (form_.options.has_logprobs())
    logprobs_.AddPrompt(first.prompt_ids(), gain.text, ScoresIn(first.prompt_scores()));
  return gain;
}

std::optional<std::string> ChoiceWriter::Delta(const wire::Piece& piece) {
  Gain gain = Start(piece);
  std::string_view answer = piece.answer();
  if (trims()) {
    trimmed_.Append(answer);
    answer = trimmed_.text().substr(shown_answer_bytes_);
  }
  gain.text += answer;
  shown_answer_bytes_ += answer.size();
  gain.reasoning = piece.reasoning();
  reasoning_bytes_ += gain.reasoning.size();
  gain.tokens = piece.tokens();
  tokens_.insert(tokens_.end(), gain.tokens.begin(), gain.tokens.end());
  if (form_.options.has_logprobs()) AddSettledLogprobs(piece);

  const bool shows_prompt = gain.first != nullptr && form_.options.has_prompt_logprobs();
  if (gain.text.empty() && gain.reasoning.empty() && logprobs_.empty() &&
      !form_.options.token_ids() && !shows_prompt) {
    return std::nullopt;
  }
  JsonObjectText choice = Write(gain, /*ended=*/nullptr);
  choice.AddRaw("finish_reason", "null");
  return std::move(choice).Close();
}

// A token's entry has its text, which is not known while a character is unfinished.
void ChoiceWriter::AddSettledLogprobs(const wire::Piece& piece) {
  if (!token_texts_) token_texts_.emplace(form_.tokenizer, piece.continues_text());
  TokenScores gained = ScoresIn(piece.scores());
  std::ranges::copy(gained.logprobs, std::back_inserter(scores_.logprobs));
  std::ranges::move(gained.alternatives, std::back_inserter(scores_.alternatives));
  for (const TokenId id : piece.tokens()) {
    for (const std::string& text : token_texts_->Append(id)) {
      logprobs_.Add(tokens_[listed_tokens_], text, scores_, listed_tokens_);
      ++listed_tokens_;
    }
  }
}

std::string ChoiceWriter::Finish(const wire::Result& result) {
  const wire::Generation& made = result.generation();
  wire::Piece first;
  if (!started_) {
    *first.mutable_prompt_ids() = result.prompt_ids();
    *first.mutable_prompt_scores() = made.prompt_scores();
    first.set_prompt_text(made.prompt_text());
  }
  Gain gain = Start(first);
  const std::string_view answer = made.answer();
  gain.text += After(shown_answer_bytes_, trims() ? StripSpace(answer) : answer);
  gain.reasoning = After<std::string_view>(reasoning_bytes_, made.reasoning());
  gain.tokens = After<std::span<const TokenId>>(tokens_.size(), made.tokens());
  if (form_.options.has_logprobs()) {
    const TokenScores scores = ScoresIn(made.scores());
    const std::vector<std::string> texts =
        form_.tokenizer.DecodeEach(made.tokens(), made.continues_text());
    for (size_t i = listed_tokens_; i < scores.logprobs.size(); ++i)
      logprobs_.Add(made.tokens(static_cast<int>(i)), texts[i], scores, i);
  }

  JsonObjectText choice = Write(gain, &made);
  choice.AddText("finish_reason", FinishReasonOf(result));
  if (!made.tool_call_error().empty()) choice.AddText("tool_call_error", made.tool_call_error());
  if (made.has_routed_experts()) {
    choice.AddText("routed_experts", RoutedExpertsText(made.routed_experts()));
  } else if (form_.options.routed_experts()) {
    choice.AddRaw("routed_experts", "null");
  }
  return std::move(choice).Close();
}

JsonObjectText ChoiceWriter::Write(const Gain& gain, const wire::Generation* ended) {
  JsonObjectText choice;
  choice.AddRaw("index", index_);
  if (form_.chat) {
    choice.AddRaw(form_.options.streams() ? "delta" : "message", MessageJson(gain, ended));
  } else {
    choice.AddText("text", gain.text);
    AddReasoning(gain.reasoning, choice);
  }
  choice.AddRaw("logprobs", form_.options.has_logprobs() ? logprobs_.Take() : "null");
  if (form_.options.token_ids()) choice.AddRaw("token_ids", IdListText(gain.tokens));
  if (gain.first != nullptr && !form_.chat)
    AddPromptMembers(form_, gain.first->prompt_ids(), gain.first->prompt_scores(), choice);
  return choice;
}

// A stream has the role in a chunk of its own. Its `content` stays unset until there is some, since
// a message with only calls has null there.
std::string ChoiceWriter::MessageJson(const Gain& gain, const wire::Generation* ended) const {
  const bool streams = form_.options.streams();
  const bool has_calls = ended != nullptr && !ended->tool_calls().empty();
  JsonObjectText message;
  if (!streams) message.AddText("role", "assistant");
  if (!gain.text.empty() || (ended != nullptr && !has_calls && shown_answer_bytes_ == 0)) {
    message.AddText("content", gain.text);
  } else if (!streams) {
    message.AddRaw("content", "null");
  }
  if (has_calls) message.AddRaw("tool_calls", CallsJson(*ended, /*numbered=*/streams));
  AddReasoning(gain.reasoning, message);
  return std::move(message).Close();
}

void AddPromptMembers(const OpenAiForm& form, std::span<const TokenId> ids,
                      const wire::Scores& scores, JsonObjectText& object) {
  if (form.options.token_ids()) object.AddRaw("prompt_token_ids", IdListText(ids));
  if (form.options.has_prompt_logprobs())
    object.AddRaw("prompt_logprobs", PromptLogprobsJson(form, ids, ScoresIn(scores)));
}

}  // namespace chorus
