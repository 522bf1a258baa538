// Follows a response, a token at a time, to where the model's thinking ends and its answer starts.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "text/token.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

struct ThinkingTags {
  std::string_view start;
  std::string_view end;
};

// Of most models, and then of Mistral's, Seed's, Cohere's and Kimi's.
inline constexpr auto kThinkingTags =
    std::to_array<ThinkingTags>({{"<think>", "</think>"},
                                 {"[THINK]", "[/THINK]"},
                                 {"<seed:think>", "</seed:think>"},
                                 {"<|START_THINKING|>", "<|END_THINKING|>"},
                                 {"◁think▷", "◁/think▷"}});

// The tags of the thinking inside which `prompt` ends, if it does: a model's `own`, or any of
// kThinkingTags. Only if the reply is `continued` may text follow the opening tag.
std::optional<ThinkingTags> FindOpenThinking(std::string_view prompt, bool continued,
                                             std::optional<ThinkingTags> own = std::nullopt);

// The white space between the thinking and the answer, which belongs to neither.
inline constexpr std::string_view kSpaceBeforeAnswer = " \r\n";

// Whether a response is all answer, may start with a tag, or is inside one that its prompt opened.
enum class Thinking { kNone, kPossible, kOpen };

class AnswerFinder {
 public:
  // `tokenizer` outlives the finder.
  AnswerFinder(const Tokenizer& tokenizer, Thinking thinking);

  // `text` is the response with `id`, which added its bytes from `old_size` on.
  void Append(TokenId id, std::string_view text, size_t old_size);
  // In the text. None while the model thinks, and 0 as long as it hasn't started to.
  std::optional<size_t> answer() const;

 private:
  enum class Phase { kStart, kThinking, kBeforeAnswer, kAnswer };

  void FindStart(TokenId id, std::string_view text, size_t old_size);
  void FindEnd(TokenId id, std::string_view text, size_t old_size);
  void FindAnswerChannel(TokenId id, std::string_view text);

  const Tokenizer* tokenizer_;
  Phase phase_ = Phase::kAnswer;
  size_t at_ = 0;  // how far the phase has read, and in the last one where the answer starts
  std::span<const ThinkingTags> tags_ = kThinkingTags;  // those that can end the thinking
  bool may_have_channels_ = true;                       // it didn't start with one of those tags
  bool spelled_out_ = false;                            // it started with text, not with a token
};

}  // namespace chorus
