// Streams a reply, and compares the stream with ReplyFormat::Parse wherever the reply could end.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "text/reply/reply_stream.h"
#include "text/tokenizer/stop_matcher.h"
#include "util/utf8.h"

namespace chorus {

struct Streamed {
  std::string answer;
  std::string reasoning;
  std::string problem;  // the first that the comparison found; empty if none
};

// `input` has the tokens, the end token and the switches. A stop word ends the reply as the engine
// would end it, and is tried both kept and cut off.
inline Streamed StreamAndCompare(const ReplyFormat& format, const Tokenizer& tokenizer,
                                 const ReplyInput& input,
                                 const std::vector<std::string>& stop_words = {}) {
  const bool skips = !input.keeps_special_tokens;
  ReplyStream stream(&format, tokenizer, stop_words, input);
  StopMatcher stops(tokenizer, stop_words, skips, input.continues_text);
  Streamed streamed;
  const auto expect_start = [&](std::string_view start, std::string_view whole) {
    const bool is_text = FindInvalidUtf8(start) == std::string_view::npos;
    if (streamed.problem.empty() && !(is_text && whole.starts_with(start)))
      streamed.problem = absl::StrCat(QuoteJson(start), " doesn't start ", QuoteJson(whole));
  };
  const auto end_here = [&](size_t count, std::string_view text, std::optional<TokenId> end) {
    ReplyInput ended = input;
    ended.tokens = input.tokens.first(count);
    ended.text = text;
    ended.end_token = end;
    const Reply reply = format.Parse(ended);
    expect_start(streamed.answer, reply.answer);
    expect_start(streamed.reasoning, reply.reasoning);
  };

  for (size_t count = 1; count <= input.tokens.size(); ++count) {
    const TokenId token = input.tokens[count - 1];
    std::string text = tokenizer.Decode(input.tokens.first(count), skips, input.continues_text);
    if (const std::optional<StopMatch> stop = stops.Append(token)) {
      text.resize(stop->offset);
      end_here(count, text, std::nullopt);
      end_here(count, text + stop_words[stop->word], std::nullopt);
      break;
    }
    stream.Append(token);
    expect_start(streamed.answer, stream.answer());
    expect_start(streamed.reasoning, stream.reasoning());
    streamed.answer = stream.answer();
    streamed.reasoning = stream.reasoning();
    end_here(count, text, std::nullopt);
    if (input.end_token) end_here(count, text, input.end_token);
  }
  return streamed;
}

}  // namespace chorus
