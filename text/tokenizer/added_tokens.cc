#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/unicode.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

uint64_t Edge(uint32_t node, uint8_t byte) { return uint64_t{node} << 8 | byte; }

}  // namespace

void AddedTokens::Trie::Insert(std::string_view text, TokenId id) {
  if (text.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(text[0]));
  uint32_t node = 0;
  for (const char byte : text) {
    const auto [child, is_new] = children_.try_emplace(Edge(node, byte), tokens_.size());
    if (is_new) tokens_.emplace_back();
    node = child->second;
  }
  // Two tokens can normalize to one text. The choice must not depend on a hash table's order.
  tokens_[node] = std::min(id, tokens_[node].value_or(id));
}

std::optional<TokenId> AddedTokens::Trie::LongestPrefix(std::string_view text) const {
  std::optional<TokenId> longest;
  if (!first_bytes_[static_cast<uint8_t>(text[0])]) return longest;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto child = children_.find(Edge(node, byte));
    if (child == children_.end()) break;
    node = child->second;
    if (tokens_[node]) longest = tokens_[node];
  }
  return longest;
}

absl::StatusOr<AddedTokens> AddedTokens::Create(const Component& file, const Bpe& model,
                                                const Normalizer& normalizer) {
  AddedTokens added;
  if (!file.Find("added_tokens")) return added;
  ASSIGN_OR_RETURN(const std::vector<Component> entries, file.List("added_tokens"));
  added.next_id_ = model.token_count();
  for (const Component& entry : entries) RETURN_IF_ERROR(added.Add(entry, model, normalizer));
  for (const auto& [id, token] : added.tokens_) {
    (token.stage == Stage::kRaw ? added.raw_ : added.normalized_).Insert(token.text, id);
  }
  return added;
}

absl::Status AddedTokens::Add(const Component& entry, const Bpe& model,
                              const Normalizer& normalizer) {
  Token token{};
  ASSIGN_OR_RETURN(const std::string content, entry.String("content"));
  ASSIGN_OR_RETURN(const bool special, entry.Bool("special"));
  ASSIGN_OR_RETURN(const bool normalized, entry.Bool("normalized"));
  ASSIGN_OR_RETURN(token.single_word, entry.Bool("single_word"));
  ASSIGN_OR_RETURN(token.lstrip, entry.Bool("lstrip"));
  ASSIGN_OR_RETURN(token.rstrip, entry.Bool("rstrip"));
  if (content.empty()) return absl::OkStatus();
  token.stage = normalized ? Stage::kNormalized : Stage::kRaw;
  token.text = content;
  if (normalized) {
    ASSIGN_OR_RETURN(NormalizedText value, Annotate(normalizer.Apply({content}), entry.name()));
    token.text = std::move(value.text);
  }
  if (token.text.size() > kMaxAddedTokenBytes) {
    return Invalid(entry.name(), " is longer than the limit of ", kMaxAddedTokenBytes, " bytes");
  }
  if (token.single_word && !word_character_) {
    ASSIGN_OR_RETURN(word_character_, Pattern::Regex(R"([\w\x{200C}\x{200D}])"));
  }
  // Like `tokenizers`, number new tokens in order, whatever "id" the entry claims.
  std::optional<TokenId> id = Find(content);
  if (!id) id = model.Find(content);
  if (!id) id = next_id_++;
  ids_[content] = *id;
  tokens_[*id] = std::move(token);
  if (special) special_.insert(content);
  id_limit_ = std::max(id_limit_, *id + 1);
  return absl::OkStatus();
}

std::optional<TokenId> AddedTokens::Find(std::string_view content) const {
  const auto found = ids_.find(content);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

std::optional<std::string_view> AddedTokens::Text(TokenId id) const {
  const auto found = tokens_.find(id);
  if (found == tokens_.end()) return std::nullopt;
  return found->second.text;
}

absl::StatusOr<bool> AddedTokens::TouchesWord(std::string_view text, Range range) const {
  const std::string neighbours = absl::StrCat(LastCharacter(text.substr(0, range.begin)),
                                              FirstCharacter(text.substr(range.end)));
  ASSIGN_OR_RETURN(const std::vector<Range> matches, word_character_->FindAll(neighbours));
  return !matches.empty();
}

absl::Status AddedTokens::Extract(Stage stage, Fragment fragment, std::vector<TokenId>& ids,
                                  FragmentSink sink) const {
  const Trie& trie = stage == Stage::kRaw ? raw_ : normalized_;
  const std::string_view text = fragment.text;
  size_t done = 0;
  size_t stripped_to = 0;  // so that no run of spaces is scanned twice
  // As in `tokenizers`, the search resumes at a token's own end, even inside stripped space.
  for (size_t at = 0; at < text.size();) {
    const std::optional<TokenId> id = trie.LongestPrefix(text.substr(at));
    if (!id) {
      ++at;
      continue;
    }
    const Token& token = tokens_.at(*id);
    Range range = {at, at + token.text.size()};
    at = range.end;
    if (token.single_word) {
      ASSIGN_OR_RETURN(const bool inside_word, TouchesWord(text, range));
      if (inside_word) continue;
    }
    if (token.lstrip && done < range.begin) {
      range.begin -= TrailingSpace(text.substr(done, range.begin - done));
    }
    if (token.rstrip) {
      stripped_to = std::max(stripped_to, range.end);
      stripped_to += LeadingSpace(text.substr(stripped_to));
      range.end = stripped_to;
    }
    if (done < range.begin) RETURN_IF_ERROR(sink(fragment.Slice(done, range.begin)));
    // A token of white space can be stripped away altogether.
    if (!token.lstrip || done < range.end) ids.push_back(*id);
    done = range.end;
  }
  return done < text.size() ? sink(fragment.Slice(done, text.size())) : absl::OkStatus();
}

}  // namespace chorus::tokenization
