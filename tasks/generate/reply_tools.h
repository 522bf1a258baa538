// What constrains and parses one model's replies. A job that needs none of it pays nothing.
#pragma once

#include <mutex>

#include "models/locate/text_tools.h"
#include "tasks/generate/constraint_cache.h"
#include "text/reply/reply_format.h"

namespace chorus {

// The model's own, or that of `response_template` if it is not null.
absl::StatusOr<ReplyFormat> LoadReplyFormat(const Json& response_template, const TextTools& text);

// See reply::ThinksInChannel. Such thinking is split off by default.
bool ThinksInChannel(const TextTools& text);

// Any thread may use it.
class ReplyTools {
 public:
  // The first two outlive it.
  ReplyTools(const Json& response_template, const TextTools& text, int vocab_size)
      : response_template_(response_template),
        text_(text),
        thinks_in_channel_(ThinksInChannel(text)),
        thinking_only_(ReplyFormat::ThinkingOnly(text.tokenizer.get())),
        constraints_(*text.tokenizer, vocab_size) {}

  const absl::StatusOr<ReplyFormat>& format() const;
  // That format, or if it cannot be read, one that is enough for a reply without calls.
  const ReplyFormat& format_or_thinking() const {
    return format().ok() ? *format_ : thinking_only_;
  }
  // Whether the decoder drops the space that a reply's first token starts with, as Llama 2's does.
  bool drops_first_space() const;
  bool thinks_in_channel() const { return thinks_in_channel_; }
  ConstraintCache& constraints() { return constraints_; }

 private:
  void Load() const;

  const Json& response_template_;
  const TextTools& text_;
  const bool thinks_in_channel_;
  const ReplyFormat thinking_only_;
  mutable std::once_flag loaded_;
  mutable absl::StatusOr<ReplyFormat> format_;
  mutable bool drops_first_space_ = false;
  ConstraintCache constraints_;  // last, as its threads use the format
};

}  // namespace chorus
