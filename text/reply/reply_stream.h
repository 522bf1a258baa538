// Takes a reply apart as its tokens come. Whenever and however the reply ends, ReplyFormat::Parse
// then gives an answer and a reasoning that start with those of the stream.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "text/reply/reply_format.h"
#include "text/tokenizer/response_stream.h"

namespace chorus {

// It holds back what may be the start of a stop word or a marker, white space that may be stripped,
// and everything from the first tool call on. Its time is linear in the reply.
class ReplyStream {
 public:
  // `format` is null for a reply that is only text. Of `input` it takes the switches and the
  // prefix. That prefix and the other arguments outlive it.
  ReplyStream(const ReplyFormat* format, const Tokenizer& tokenizer,
              std::span<const std::string> stop_words, const ReplyInput& input);
  ~ReplyStream();

  // Takes any token but one that ends the reply.
  void Append(TokenId id);

  // Whole characters. They only grow, and last until the next Append.
  std::string_view answer() const;
  std::string_view reasoning() const;

 private:
  class Parser;

  ResponseStream text_;
  std::unique_ptr<Parser> parser_;  // null if the text is the answer
};

}  // namespace chorus
