#include "data/output/openai_logprobs.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "data/output/json_row.h"
#include "util/json.h"
#include "util/json_text.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// The float's shortest digits, laid out as DumpJson does it. ChoiceJoiner parses a choice and
// prints it again, which must not change it.
std::string LogprobText(float logprob) {
  if (!std::isfinite(logprob)) return "-9999.0";  // the API's value for an impossible token
  const std::string digits = FloatText(logprob);
  double value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return DumpJson(value);
}

// A token that is not valid UTF-8 by itself is spelt "bytes:\x..", as in OpenAI's API.
std::string SpellToken(TokenId id, const Tokenizer& tokenizer) {
  std::string bytes = tokenizer.TokenBytes(id);
  if (FindInvalidUtf8(bytes) == std::string::npos) return bytes;
  std::string spelt = "bytes:";
  for (const unsigned char byte : bytes) absl::StrAppendFormat(&spelt, "\\x%02x", byte);
  return spelt;
}

std::span<const ScoredToken> AlternativesAt(const TokenScores& scores, size_t position,
                                            size_t most) {
  if (position >= scores.alternatives.size()) return {};
  const std::span<const ScoredToken> all = scores.alternatives[position];
  return all.first(std::min(all.size(), most));
}

std::string& NextItem(std::string& items) { return items.empty() ? items : items += ','; }

// Where each token of a prompt ends in its text. A BOS that the text lacks is empty there.
std::vector<size_t> EndsInPrompt(std::span<const TokenId> ids, std::string_view text,
                                 const Tokenizer& tokenizer) {
  const std::span<const TokenId> bos = tokenizer.special_prefix();
  const bool was_added = std::ranges::mismatch(bos, ids).in1 == bos.end() &&
                         !text.starts_with(tokenizer.Decode(bos, /*skip_special_tokens=*/false));
  const size_t added = was_added ? bos.size() : 0;
  std::vector<size_t> ends = tokenizer.TokenEnds(ids.subspan(added), text);
  ends.insert(ends.begin(), added, 0);
  return ends;
}

}  // namespace

void ChoiceLogprobs::AddPrompt(std::span<const TokenId> ids, std::string_view text,
                               const TokenScores& scores) {
  const std::vector<std::string> texts = form_.tokenizer.DecodeEach(ids, /*inside=*/false);
  const std::vector<size_t> ends = EndsInPrompt(ids, text, form_.tokenizer);
  for (size_t i = 0, begin = 0; i < ids.size(); begin = ends[i++]) {
    Token token{ids[i], texts[i]};
    // A request that was aborted may lack the last scores.
    if (i > 0 && i <= scores.logprobs.size()) {
      token.logprob = scores.logprobs[i - 1];
      token.alternatives = AlternativesAt(scores, i - 1, form_.options.logprobs());
    }
    AddToCompletion(token);
    offset_ += CountCodePoints(text.substr(begin, ends[i] - begin));
  }
}

void ChoiceLogprobs::Add(TokenId id, std::string_view text, const TokenScores& scores,
                         size_t position) {
  const Token token{id, text, scores.logprobs[position],
                    AlternativesAt(scores, position, form_.options.logprobs())};
  if (form_.chat) return AddToChat(token, position == 0);
  AddToCompletion(token);
  offset_ += CountCodePoints(text);
}

std::string ChoiceLogprobs::Take() {
  const auto take = [](std::string& items) { return std::exchange(items, {}); };
  if (form_.chat) return absl::StrCat(R"({"content":[)", take(tokens_), R"(],"refusal":null})");
  return absl::StrCat(R"({"tokens":[)", take(tokens_), R"(],"token_logprobs":[)", take(logprobs_),
                      R"(],"top_logprobs":[)", take(alternatives_), R"(],"text_offset":[)",
                      take(offsets_), "]}");
}

std::string ChoiceLogprobs::NameOf(TokenId id, const Token& own) const {
  if (form_.options.tokens_as_ids()) return absl::StrCat("token_id:", id);
  return id == own.id ? std::string(own.text) : SpellToken(id, form_.tokenizer);
}

void ChoiceLogprobs::AddToChat(const Token& token, bool is_first) {
  std::string own_bytes = form_.tokenizer.TokenBytes(token.id);
  // A reply omits a leading space.
  if (is_first && own_bytes == absl::StrCat(" ", token.text)) own_bytes = token.text;
  const auto entry = [&](TokenId id, float logprob) {
    JsonObjectText object;
    object.AddText("token", NameOf(id, token));
    object.AddRaw("logprob", LogprobText(logprob));
    object.AddRaw("bytes", ListText(id == token.id ? own_bytes : form_.tokenizer.TokenBytes(id),
                                    [](unsigned char byte) { return int{byte}; }));
    return object;
  };
  JsonObjectText object = entry(token.id, token.logprob.value_or(0));
  object.AddRaw("top_logprobs", ListText(token.alternatives, [&](const ScoredToken& other) {
                  return entry(other.id, other.logprob).Close();
                }));
  NextItem(tokens_) += std::move(object).Close();
}

void ChoiceLogprobs::AddToCompletion(const Token& token) {
  AppendQuotedJson(NameOf(token.id, token), NextItem(tokens_));
  absl::StrAppend(&NextItem(offsets_), offset_);
  if (!token.logprob) {
    NextItem(logprobs_) += "null";
    NextItem(alternatives_) += "null";
    return;
  }
  const std::string own_logprob = LogprobText(*token.logprob);
  NextItem(logprobs_) += own_logprob;
  // Of two tokens that read the same, the likelier is listed. A client that looks for the largest
  // value, to see whether the token was the likeliest, then finds it.
  std::vector<std::string> names;
  JsonObjectText listed;
  const auto list = [&](TokenId id, float logprob) {
    std::string name = NameOf(id, token);
    if (std::ranges::count(names, name) > 0) return;
    listed.AddRaw(name, id == token.id ? own_logprob : LogprobText(logprob));
    names.push_back(std::move(name));
  };
  for (const ScoredToken& other : token.alternatives) list(other.id, other.logprob);
  list(token.id, *token.logprob);  // the API always lists the token itself
  NextItem(alternatives_) += std::move(listed).Close();
}

std::string PromptLogprobsJson(const OpenAiForm& form, std::span<const TokenId> ids,
                               const TokenScores& scores) {
  std::string items;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i == 0 || i > scores.logprobs.size()) {
      NextItem(items) += "null";
      continue;
    }
    JsonObjectText listed;
    // The engine doesn't rank a token that is not among the alternatives.
    const auto list = [&](TokenId id, float logprob, std::optional<size_t> rank) {
      JsonObjectText entry;
      entry.AddRaw("logprob", LogprobText(logprob));
      entry.AddRaw("rank", rank ? absl::StrCat(*rank) : "null");
      entry.AddText("decoded_token", form.tokenizer.TokenText(id));
      listed.AddRaw(absl::StrCat(id), std::move(entry).Close());
    };
    const auto others = AlternativesAt(scores, i - 1, form.options.prompt_logprobs());
    const size_t own = std::ranges::find(others, ids[i], &ScoredToken::id) - others.begin();
    list(ids[i], scores.logprobs[i - 1],
         own < others.size() ? std::optional(own + 1) : std::nullopt);
    for (size_t place = 0; place < others.size(); ++place) {
      if (place != own) list(others[place].id, others[place].logprob, place + 1);
    }
    NextItem(items) += std::move(listed).Close();
  }
  return absl::StrCat("[", items, "]");
}

}  // namespace chorus
