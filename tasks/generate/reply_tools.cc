#include "tasks/generate/reply_tools.h"

#include "text/reply/built_in_formats.h"

namespace chorus {

absl::StatusOr<ReplyFormat> LoadReplyFormat(const Json& response_template, const TextTools& text) {
  const bool has_template = text.chat_template.ok() && text.chat_template->has_value();
  return ReplyFormat::Load(response_template, text.settings_folder,
                           has_template ? &**text.chat_template : nullptr, *text.tokenizer);
}

bool ThinksInChannel(const TextTools& text) {
  return text.chat_template.ok() && text.chat_template->has_value() &&
         reply::ThinksInChannel(**text.chat_template);
}

void ReplyTools::Load() const {
  std::call_once(loaded_, [this] {
    format_ = LoadReplyFormat(response_template_, text_);
    const Tokenizer& tokenizer = *text_.tokenizer;
    const std::vector<TokenId> ids =
        tokenizer.Encode(" a", /*add_special_tokens=*/false).value_or(std::vector<TokenId>());
    drops_first_space_ = tokenizer.Decode(ids, /*skip_special_tokens=*/true, /*inside=*/false) !=
                         tokenizer.Decode(ids, /*skip_special_tokens=*/true, /*inside=*/true);
  });
}

const absl::StatusOr<ReplyFormat>& ReplyTools::format() const {
  Load();
  return format_;
}

bool ReplyTools::drops_first_space() const {
  Load();
  return drops_first_space_;
}

}  // namespace chorus
