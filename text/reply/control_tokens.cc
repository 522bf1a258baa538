#include "text/reply/control_tokens.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "text/reply/python_values.h"
#include "text/tokenizer/thinking.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

constexpr std::string_view kBreak = "\uFDD2";

std::vector<std::string> AddedTokensOf(const Tokenizer& tokenizer) {
  std::vector<std::string> contents;
  const Json settings = ParseJson(tokenizer.settings()).value_or(Json());
  if (const Json* added = FindMember(settings, "added_tokens")) {
    for (const Json& token : *added) {
      const Json* content = FindMember(token, "content");
      if (content != nullptr && content->is_string()) contents.push_back(*content);
    }
  }
  return contents;
}

// How much of a token's piece of the text is the U+FFFD of an unfinished character before it.
size_t UnfinishedBytesIn(std::string_view piece, std::string_view own_text) {
  if (!absl::ConsumeSuffix(&piece, own_text)) return 0;
  const size_t size = piece.size();
  while (piece.starts_with(kReplacementCharacter))
    piece.remove_prefix(kReplacementCharacter.size());
  return piece.empty() ? size : 0;
}

}  // namespace

ControlTokens::ControlTokens(const Tokenizer* tokenizer) : tokenizer_(tokenizer) {
  if (tokenizer == nullptr) return;
  for (const auto& [start, end] : kThinkingTags) {
    for (const std::string_view tag : {start, end}) {
      if (const std::optional<TokenId> id = tokenizer->FindToken(tag)) placed_.insert(*id);
    }
  }
}

ControlTokens::ControlTokens(const Tokenizer& tokenizer, const ChatTemplate* chat_template,
                             const Json* listed)
    : ControlTokens(&tokenizer) {
  const auto gives_structure = [&](const std::string& content) {
    if (listed != nullptr) return std::count(listed->begin(), listed->end(), Json(content)) > 0;
    return chat_template != nullptr && !StripSpace(content).empty() &&
           chat_template->Mentions(content);
  };
  for (const std::string& content : AddedTokensOf(tokenizer)) {
    const std::optional<TokenId> id = tokenizer.FindToken(content);
    if (content.empty() || !id || !(tokenizer.IsSpecial(*id) || gives_structure(content))) continue;
    placed_.insert(*id);
    spellings_[*id] = content;
    ids_[content] = *id;
    in_order_.insert(content);
    sizes_.insert(content.size());
    first_bytes_.set(static_cast<uint8_t>(content[0]));
  }
}

std::optional<ControlTokens::Found> ControlTokens::Starting(std::string_view text) const {
  if (text.empty() || !first_bytes_[static_cast<uint8_t>(text[0])]) return std::nullopt;
  for (auto size = sizes_.lower_bound(text.size()); size != sizes_.end(); ++size) {
    const auto found = ids_.find(text.substr(0, *size));
    if (found != ids_.end()) return Found{found->second, *size};
  }
  return std::nullopt;
}

bool ControlTokens::HasLongerThan(std::string_view text) const {
  const auto next = in_order_.upper_bound(text);
  return next != in_order_.end() && next->starts_with(text);
}

std::string ControlTokens::Spelling(TokenId id) const {
  const auto found = spellings_.find(id);
  return found != spellings_.end() ? found->second : tokenizer_->TokenText(id);
}

std::vector<PlacedToken> ControlTokens::Place(const ReplyInput& input) const {
  std::vector<PlacedToken> placed;
  if (tokenizer_ == nullptr) return placed;
  const auto is_skipped = [&](TokenId id) {
    return !input.keeps_special_tokens && placed_.contains(id) && tokenizer_->IsSpecial(id);
  };
  // Only the tokens up to the last one of interest are decoded: in a plain reply, none.
  std::span<const TokenId> tokens = input.tokens;
  while (!tokens.empty() && !placed_.contains(tokens.back()))
    tokens = tokens.first(tokens.size() - 1);
  std::vector<TokenId> shown;
  for (const TokenId id : tokens) {
    const bool skipped = !input.keeps_special_tokens && tokenizer_->IsSpecial(id);
    if (!skipped) shown.push_back(id);
  }
  const std::vector<std::string> pieces = tokenizer_->DecodeEach(shown, input.continues_text);

  const std::string_view text = input.text;
  size_t next = 0;
  size_t end = 0;
  for (const TokenId id : tokens) {
    size_t begin = end;
    if (next < shown.size() && shown[next] == id) end += pieces[next++].size();
    if (end > text.size()) break;
    if (!placed_.contains(id)) continue;
    // A thinking budget can force a closing token in the middle of a character.
    if (is_skipped(id) && next < shown.size()) {
      const size_t at = end + UnfinishedBytesIn(pieces[next], tokenizer_->TokenText(shown[next]));
      if (at > end && at <= text.size() && (at == text.size() || !IsContinuation(text[at]))) {
        placed.push_back({id, at, at});
        continue;
      }
    }
    // The piece also has the U+FFFD of an unfinished character before the token.
    if (const std::string spelling = Spelling(id);
        text.substr(begin, end - begin).ends_with(spelling))
      begin = end - spelling.size();
    // A stray byte after the last decoded token can rewrite the text before it.
    const auto at_character = [&](size_t at) {
      return at == text.size() || !IsContinuation(text[at]);
    };
    if (at_character(begin) && at_character(end)) placed.push_back({id, begin, end});
  }
  // A special token that is a kept stop word is in the text, although the others are skipped.
  if (!placed.empty() && is_skipped(placed.back().id) && input.tokens.back() == placed.back().id &&
      text.substr(placed.back().begin) == Spelling(placed.back().id))
    placed.back().end = text.size();
  if (input.end_token) placed.push_back({*input.end_token, text.size(), text.size(), true});
  return placed;
}

MarkedText::MarkedText(const ControlTokens& controls, const ReplyInput& input,
                       std::string_view prefix, size_t start, std::span<const PlacedToken> tokens)
    : reply_(input.text), copied_(start) {
  Insert(prefix);
  const ControlTokens* breaking = input.tokens.empty() ? nullptr : &controls;
  for (const PlacedToken& token : tokens) {
    if (token.ends_reply || !controls.Has(token.id)) continue;
    CopyUntil(token.begin, breaking);
    if (token.begin == token.end) Insert(controls.Spelling(token.id));
    CopyUntil(token.end, nullptr);
  }
  CopyUntil(reply_.size(), breaking);
  reply_end_ = text_.size();
  if (!tokens.empty() && tokens.back().ends_reply) Insert(controls.Spelling(tokens.back().id));
}

void MarkedText::Insert(std::string_view text) {
  insertions_.push_back({text_.size(), text_.size() + text.size(), copied_});
  text_ += text;
}

void MarkedText::CopyUntil(size_t place, const ControlTokens* breaking) {
  if (place <= copied_) return;
  for (size_t at = copied_; breaking != nullptr && at < place;) {
    const auto spelled = breaking->Starting(reply_.substr(at, place - at));
    const size_t end = at + (spelled ? spelled->size : 1);
    while (++at < end) {
      if (IsContinuation(reply_[at])) continue;
      CopyUntil(at, nullptr);
      Insert(kBreak);
    }
  }
  text_ += reply_.substr(copied_, place - copied_);
  copied_ = place;
}

size_t MarkedText::PlaceOf(size_t offset) const {
  // The prefix is the first insertion, so there always is one that starts at `offset` or before.
  const Insertion& last =
      *std::prev(std::ranges::upper_bound(insertions_, offset, {}, &Insertion::begin));
  return last.place + (offset - std::min(offset, last.end));
}

std::string_view MarkedText::Visible(size_t begin, size_t end) const {
  const size_t place = PlaceOf(begin);
  return reply_.substr(place, PlaceOf(end) - place);
}

std::string MarkedText::WithMarkers(size_t begin, size_t end) const {
  begin = std::max(begin, insertions_.front().end);
  end = std::min(end, reply_end_);
  return begin < end ? WithoutBreaks(text().substr(begin, end - begin)) : "";
}

std::string WithoutBreaks(std::string_view text) {
  return absl::StrReplaceAll(text, {{kBreak, ""}});
}

void RemoveBreaks(Json& value) {
  if (value.is_string()) {
    absl::StrReplaceAll({{kBreak, ""}}, &value.get_ref<std::string&>());
  } else if (value.is_array()) {
    for (Json& item : value) RemoveBreaks(item);
  } else if (value.is_object()) {
    ObjectBuilder members;
    for (auto& [key, member] : value.get_ref<Json::object_t&>()) {
      RemoveBreaks(member);
      members[WithoutBreaks(key)] = std::move(member);
    }
    value = std::move(members).Finish();
  }
}

}  // namespace chorus::reply
