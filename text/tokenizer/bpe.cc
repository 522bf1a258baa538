#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_format.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

uint64_t Pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

// Old files have no "type": their keys tell the models apart.
std::string_view GuessType(const Component& model) {
  if (model.Find("merges")) return "BPE";
  if (model.Find("max_input_chars_per_word")) return "WordPiece";
  return model.List("vocab").ok() ? "Unigram" : "WordLevel";
}

}  // namespace

absl::StatusOr<Bpe> Bpe::Create(const Component& model, BpeTables tables) {
  Bpe bpe;
  RETURN_IF_ERROR(bpe.ReadOptions(model));
  bpe.tokens_ = std::move(tables.tokens);
  bpe.IndexTokens(tables.ids);
  RETURN_IF_ERROR(bpe.IndexMerges(tables.merges));
  return bpe;
}

absl::Status Bpe::ReadOptions(const Component& model) {
  ASSIGN_OR_RETURN(const std::string type, model.String("type", GuessType(model)));
  if (type != "BPE") {
    return Unsupported("model has the type ", Quoted(type),
                       ", which is not supported (supported: BPE)");
  }
  RETURN_IF_ERROR(model.Member("vocab").status());
  RETURN_IF_ERROR(model.List("merges").status());
  ASSIGN_OR_RETURN(const double dropout, model.Number("dropout", 0));
  if (dropout != 0) return Unsupported("model.dropout is not supported; set it to null");
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    ASSIGN_OR_RETURN(const std::string affix, model.String(key, ""));
    if (!affix.empty()) return Unsupported("model.", key, " is not supported");
  }
  if (model.Find("unk_token")) {
    ASSIGN_OR_RETURN(unknown_token_, model.String("unk_token"));
  }
  ASSIGN_OR_RETURN(fuse_unknown_, model.Bool("fuse_unk", false));
  ASSIGN_OR_RETURN(byte_fallback_, model.Bool("byte_fallback", false));
  ASSIGN_OR_RETURN(ignore_merges_, model.Bool("ignore_merges", false));
  return absl::OkStatus();
}

void Bpe::IndexTokens(const std::vector<TokenId>& ids) {
  ids_.reserve(ids.size());
  index_of_id_.assign(ids.empty() ? 0 : std::ranges::max(ids) + 1, kNone);
  // Backwards, because a repeated token keeps only its last id.
  for (size_t index = ids.size(); index-- > 0;) {
    if (ids_.try_emplace(tokens_[index], ids[index]).second) index_of_id_[ids[index]] = index;
  }
  for (char32_t code_point = 0; code_point < low_characters_.size(); ++code_point) {
    std::string text;
    AppendUtf8(code_point, text);
    low_characters_[code_point] = Find(text).value_or(kNoToken);
  }
  for (size_t byte = 0; byte < fallback_bytes_.size(); ++byte) {
    fallback_bytes_[byte] = Find(absl::StrFormat("<0x%02X>", byte)).value_or(kNoToken);
  }
}

absl::Status Bpe::IndexMerges(const StringList& merges) {
  merges_.reserve(merges.size() / 2);
  std::string joined;
  for (uint32_t rank = 0; rank < merges.size() / 2; ++rank) {
    const std::string_view left = merges[2 * rank];
    const std::string_view right = merges[2 * rank + 1];
    joined.assign(left).append(right);
    const std::array<std::string_view, 3> tokens = {left, right, joined};
    std::array<TokenId, 3> ids{};
    for (size_t i = 0; i < tokens.size(); ++i) {
      ids[i] = Find(tokens[i]).value_or(kNoToken);
      if (ids[i] == kNoToken) {
        return Invalid("model.merges[", rank, "] needs the token ", Quoted(tokens[i]),
                       ", which is not in model.vocab");
      }
    }
    merges_[Pack(ids[0], ids[1])] = {rank, ids[2]};
  }
  return absl::OkStatus();
}

std::optional<TokenId> Bpe::Find(std::string_view token) const {
  const auto found = ids_.find(token);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

std::optional<std::string_view> Bpe::Text(TokenId id) const {
  if (id < 0 || id >= id_limit() || index_of_id_[id] == kNone) return std::nullopt;
  return tokens_[index_of_id_[id]];
}

absl::Status Bpe::Encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const {
  if (word.size() >= kNone) return Invalid("the text has a word of 4 GiB or more");
  if (const auto whole = ignore_merges_ ? Find(word) : std::nullopt) {
    ids.push_back(*whole);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(SplitIntoSymbols(word, scratch.symbols));
  if (scratch.symbols.empty()) return absl::OkStatus();
  MergeSymbols(scratch);
  for (uint32_t at = 0; at != kNone; at = scratch.symbols[at].next) {
    ids.push_back(scratch.symbols[at].id);
  }
  return absl::OkStatus();
}

absl::Status Bpe::SplitIntoSymbols(std::string_view word, std::vector<Symbol>& symbols) const {
  symbols.clear();
  // As in `tokenizers`, an unknown token is held back until the next known character, so fallback
  // bytes overtake it; and with no unk_token an unknown character is dropped.
  TokenId held = kNoToken;
  const auto release = [&] {
    if (held != kNoToken) symbols.push_back({std::exchange(held, kNoToken)});
  };
  const auto has_fallback = [&](uint8_t byte) { return fallback_bytes_[byte] != kNoToken; };
  while (!word.empty()) {
    const DecodedChar next = DecodeUtf8(word);
    const std::string_view character = word.substr(0, next.length);
    word.remove_prefix(next.length);
    const TokenId id = next.code_point < low_characters_.size()
                           ? low_characters_[next.code_point]
                           : Find(character).value_or(kNoToken);
    if (id != kNoToken) {
      release();
      symbols.push_back({id});
    } else if (byte_fallback_ && std::ranges::all_of(character, has_fallback)) {
      for (const uint8_t byte : character) symbols.push_back({fallback_bytes_[byte]});
    } else if (unknown_token_) {
      if (!fuse_unknown_) release();
      held = Find(*unknown_token_).value_or(kNoToken);
      if (held == kNoToken) {
        return Invalid("the tokenizer has no token for ", Quoted(character), ", and its unk_token ",
                       Quoted(*unknown_token_), " is not in its vocabulary");
      }
    }
  }
  release();
  return absl::OkStatus();
}

void Bpe::MergeSymbols(Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols;
  std::vector<uint64_t>& heap = scratch.heap;
  const auto offer = [&](uint32_t at) {
    Symbol& symbol = symbols[at];
    symbol.with_next = {};
    if (symbol.next == kNone) return;
    const auto found = merges_.find(Pack(symbol.id, symbols[symbol.next].id));
    if (found == merges_.end()) return;
    symbol.with_next = found->second;
    heap.push_back(Pack(symbol.with_next.rank, at));
    std::ranges::push_heap(heap, std::greater());
  };
  for (uint32_t at = 0; at + 1 < symbols.size(); ++at) {
    symbols[at].next = at + 1;
    symbols[at + 1].previous = at;
    offer(at);
  }
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const uint32_t rank = heap.back() >> 32;
    const auto at = static_cast<uint32_t>(heap.back());
    heap.pop_back();
    Symbol& left = symbols[at];
    if (left.with_next.rank != rank) continue;  // stale: one of the pair has been merged since
    Symbol& right = symbols[left.next];
    left.id = left.with_next.result;
    left.next = right.next;
    right.with_next = {};
    if (left.next != kNone) symbols[left.next].previous = at;
    if (left.previous != kNone) offer(left.previous);
    offer(at);
  }
}

}  // namespace chorus::tokenization
