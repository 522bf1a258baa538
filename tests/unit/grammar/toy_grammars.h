// A small vocabulary with awkward tokens, and short ways to use grammars with it.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tests/unit/tokenizer/toy_tokenizer.h"
#include "text/grammar/compiler.h"
#include "text/grammar/matcher.h"
#include "util/json.h"
#include "util/utf8.h"

namespace chorus {

using Kind = GrammarSource::Kind;

inline constexpr TokenId kToySpecial = 0;

// By id: the special token, every byte, and longer tokens. Some hold parts of characters.
inline const std::vector<std::string>& ToyTexts() {
  using namespace std::string_literals;
  static const std::vector<std::string> kTexts = [] {
    std::vector<std::string> texts = {"<s>"};
    for (int byte = 0; byte < 256; ++byte) texts.emplace_back(1, static_cast<char>(byte));
    for (const char* text :
         {"aa", "ab", "ba", "bb", "aab", "abab", "abc", "cab", " a", " ab", "a b", "a1", "12"})
      texts.emplace_back(text);
    for (const char* json :
         {"{\"", "\":", "\": \"", "\", \"", "\"}", "a\"", "\"\"", "\"]", "],", "true"})
      texts.emplace_back(json);
    for (const char* odd :
         {"a\n", "\n\n", "a\t", "\\n", "\\\"", "\\u", "\\ud83d", "\\ude00", "\\x"})
      texts.emplace_back(odd);
    for (const char* wide :
         {"é", "aé", "€", "😀", "a\xE2\x82", "\xAC\"", "\x82\xAC!", "\xED\xA0\x80", "\xC0\x80"})
      texts.emplace_back(wide);
    texts.push_back("a\0b"s);
    for (const int length : {32, 33, 40}) texts.emplace_back(length, 'a');
    return texts;
  }();
  return kTexts;
}

inline TokenId ToyId(std::string_view text) {
  return std::ranges::find(ToyTexts(), text) - ToyTexts().begin();
}

// Wider than the tokenizer, as many models are.
inline int ToyWidth() { return std::ssize(ToyTexts()) + 9; }

inline const Tokenizer& ToyTokenizer() {
  static const std::unique_ptr<Tokenizer> kTokenizer = [] {
    // GPT-2's spelling: a byte that doesn't print takes the next character from U+0100 on.
    std::vector<char32_t> spelling;
    for (char32_t byte = 0, spare = 0x100; byte < 256; ++byte) {
      const bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      spelling.push_back(prints ? byte : spare++);
    }
    std::vector<std::string> tokens;
    for (const std::string& text : ToyTexts()) {
      std::string spelled;
      for (const uint8_t byte : text) AppendUtf8(spelling[byte], spelled);
      const std::string quoted = QuoteJson(spelled);
      tokens.push_back(quoted.substr(1, quoted.size() - 2));
    }
    return *LoadJson(
        ToyJson(tokens, absl::StrCat(kSpecialToken, R"("decoder": {"type": "ByteLevel"},)")));
  }();
  return *kTokenizer;
}

inline absl::StatusOr<std::shared_ptr<const Grammar>> TryCompile(Kind kind, std::string text) {
  return GrammarCompiler(ToyTokenizer(), ToyWidth()).Compile({kind, std::move(text)});
}

inline std::shared_ptr<const Grammar> MustCompile(Kind kind, std::string text) {
  return TryCompile(kind, std::move(text)).value();
}

inline bool Matches(std::shared_ptr<const Grammar> grammar, std::string_view text) {
  GrammarMatcher matcher(std::move(grammar));
  return matcher.AcceptText(text) && matcher.IsComplete();
}

inline std::vector<TokenId> AllowedIds(GrammarMatcher& matcher, int width = ToyWidth()) {
  std::vector<uint32_t> mask((width + 31) / 32, 0xAAAAAAAA);
  EXPECT_TRUE(matcher.FillMask(mask));
  std::vector<TokenId> ids;
  for (TokenId id = 0; id < std::ssize(mask) * 32; ++id) {
    if ((mask[id / 32] >> (id % 32)) & 1) ids.push_back(id);
  }
  return ids;
}

inline std::vector<std::string> AllowedTexts(GrammarMatcher& matcher) {
  std::vector<std::string> texts;
  for (const TokenId id : AllowedIds(matcher)) texts.push_back(ToyTexts().at(id));
  return texts;
}

// What Accept takes, of the ids in the vocabulary and around it.
inline std::vector<TokenId> AcceptedIds(GrammarMatcher& matcher) {
  std::vector<TokenId> ids;
  for (TokenId id = -2; id < ToyWidth() + 2; ++id) {
    if (!matcher.Accept(id)) continue;
    ids.push_back(id);
    matcher.Rollback(1);
  }
  return ids;
}

}  // namespace chorus
