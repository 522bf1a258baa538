// A model's text files for tests of replies: a token for each ASCII character and each marker.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/matchers.h"
#include "text/reply/reply_format.h"

namespace chorus {

class ToyModel {
 public:
  struct Files {
    std::vector<std::string> special;  // added tokens that decoding skips
    std::vector<std::string> added;
    std::string chat_template;
    std::string settings = "{}";
  };

  explicit ToyModel(Files files) {
    Json spec = {{"decoder", {{"type", "Fuse"}}}, {"model", {{"merges", Json::array()}}}};
    int id = 0;
    for (; id < 128; ++id) spec["model"]["vocab"][std::string(1, static_cast<char>(id))] = id;
    files.special.emplace_back("<eos>");
    for (const auto* tokens : {&files.special, &files.added}) {
      for (const std::string& token : *tokens) {
        spec["added_tokens"].push_back({{"id", id++},
                                        {"content", token},
                                        {"special", tokens == &files.special},
                                        {"normalized", false},
                                        {"single_word", false},
                                        {"lstrip", false},
                                        {"rstrip", false}});
      }
    }
    folder_.Write("tokenizer_config.json", files.settings);
    tokenizer_ = Tokenizer::Load(folder_.Write("tokenizer.json", DumpJson(spec))).value();
    if (files.chat_template.empty()) return;
    const std::filesystem::path file = folder_.Write("chat.jinja", files.chat_template);
    chat_template_ = ChatTemplate::Load({}, file, {}).value();
  }

  const Tokenizer& tokenizer() const { return *tokenizer_; }

  absl::StatusOr<ReplyFormat> Load(std::string_view given = "null") const {
    return ReplyFormat::Load(ParseJson(given).value(), folder_.path(),
                             chat_template_ ? &*chat_template_ : nullptr, *tokenizer_);
  }

  // `written` has the special tokens. A "~" in it is no text: it parts a marker, which the model
  // thus spells out. With `input.text`, a stop word has cut the text to that.
  Reply Parse(const ReplyFormat& format, std::string_view written, ReplyInput input = {}) const {
    std::vector<TokenId> tokens;
    for (const std::string_view part : absl::StrSplit(written, '~')) {
      const std::vector<TokenId> ids = tokenizer_->Encode(part, false).value();
      tokens.insert(tokens.end(), ids.begin(), ids.end());
    }
    if (written.ends_with("<eos>")) {
      input.end_token = tokens.back();
      tokens.pop_back();
    }
    const std::string text = tokenizer_->Decode(tokens, !input.keeps_special_tokens);
    input.tokens = tokens;
    if (input.text.empty()) input.text = text;
    return format.Parse(input);
  }

 private:
  ScratchFolder folder_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
};

// The answer, the reasoning and each call, with a "|" between them.
inline std::string Shown(const Reply& reply) {
  std::string text = reply.answer + "|" + reply.reasoning;
  for (const auto& [name, arguments, id] : reply.tool_calls)
    absl::StrAppend(&text, "|", name, arguments, id);
  return text;
}

}  // namespace chorus
