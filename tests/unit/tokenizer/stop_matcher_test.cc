#include "text/tokenizer/stop_matcher.h"

#include <random>

#include "absl/strings/str_format.h"
#include "tests/unit/tokenizer/toy_tokenizer.h"
#include "text/tokenizer/byte_level.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr std::string_view kReplace =
    R"({"type": "Replace", "pattern": {"String": "▁"}, "content": " "})";
constexpr std::string_view kMetaspace = R"({"type": "Metaspace", "replacement": "▁"})";
constexpr std::string_view kStrip = R"({"type": "Strip", "content": " ", "start": 1, "stop": 0})";
constexpr std::string_view kFallback = R"({"type": "ByteFallback"})";
constexpr std::string_view kFuse = R"({"type": "Fuse"})";
constexpr std::string_view kByteLevel = R"({"type": "ByteLevel"})";

// Ids: 0 is special, then one for each of these bytes, then text. E2 82 AC is "€".
constexpr std::string_view kBytes = "\xE2\x82\xAC\xFF x";
constexpr TokenId kE2 = 1;
constexpr TokenId k82 = 2;
constexpr TokenId kAc = 3;
constexpr TokenId kA = 7;
constexpr TokenId kAb = 9;

template <typename... Steps>
std::string Chain(const Steps&... steps) {
  std::string list = absl::StrCat(absl::StrCat(steps, ",")...);
  list.pop_back();
  return absl::StrCat(R"({"type": "Sequence", "decoders": [)", list, "]}");
}

std::unique_ptr<Tokenizer> WithDecoder(std::string_view decoder) {
  std::vector<std::string> tokens = {"<s>"};
  for (const char byte : kBytes) {
    std::string& token = tokens.emplace_back();
    if (decoder.find("ByteLevel") != std::string_view::npos) {
      tokenization::AppendInByteAlphabet({&byte, 1}, token);
    } else {
      token = absl::StrFormat("<0x%02X>", static_cast<uint8_t>(byte));
    }
  }
  tokens.insert(tokens.end(), {"a", "b", "ab", "▁", "▁a", "b▁a", "€", "bba"});
  return LoadJson(ToyJson(tokens, absl::StrCat(kSpecialToken, R"("decoder":)", decoder, ",")))
      .value();
}

// The decoded text, less what is U+FFFD only because the last character is incomplete.
std::string SettledText(const Tokenizer& tokenizer, std::vector<TokenId> ids, bool skip) {
  std::string text = tokenizer.Decode(ids, skip);
  if (!text.ends_with(kReplacementCharacter)) return text;
  // It is incomplete if one or two more bytes make it a whole character, of three bytes.
  for (int more = 0; more < 2; ++more) {
    ids.push_back(kAc);
    const std::string longer = tokenizer.Decode(ids, skip);
    if (!longer.ends_with(kReplacementCharacter)) return longer.substr(0, longer.size() - 3);
  }
  return text;
}

std::optional<StopMatch> FirstMatch(std::string_view text, const std::vector<std::string>& words) {
  for (size_t offset = 0; offset < text.size(); ++offset) {
    std::optional<StopMatch> best;
    for (size_t word = 0; word < words.size(); ++word) {
      if (!text.substr(offset).starts_with(words[word])) continue;
      if (!best || words[word].size() > words[best->word].size()) best = {offset, word};
    }
    if (best) return best;
  }
  return std::nullopt;
}

TEST(StopMatcher, AgreesWithDecodingEverything) {
  const std::vector<std::string> letters = {"a", "b", " ", "x", "€", "\uFFFD", "s>", "a", "b"};
  std::mt19937 random(1);
  for (const std::string& decoder :
       {std::string("null"), Chain(kByteLevel), Chain(kByteLevel, kStrip), Chain(kMetaspace),
        Chain(kReplace, kFallback, kFuse, kStrip), Chain(kFallback, kMetaspace),
        Chain(kFallback, kFuse, kReplace, kStrip), Chain(kReplace, kStrip)}) {
    const auto tokenizer = WithDecoder(decoder);
    int matches = 0;
    for (int trial = 0; trial < 2000; ++trial) {
      std::vector<std::string> words(1 + random() % 3);
      for (std::string& word : words) {
        for (size_t n = 1 + random() % 4; n > 0; --n) word += letters[random() % letters.size()];
      }
      const bool skip = random() % 2 == 0;
      StopMatcher matcher(*tokenizer, words, skip);
      std::vector<TokenId> ids;
      std::optional<StopMatch> match;
      while (!match && ids.size() < 30) {
        const bool go_on = !ids.empty() && (ids.back() == kE2 || ids.back() == k82) && random() % 2;
        ids.push_back(go_on ? ids.back() + 1 : random() % (tokenizer->vocab_size() + 1));
        match = matcher.Append(ids.back());
        ASSERT_EQ(match, FirstMatch(SettledText(*tokenizer, ids, skip), words))
            << decoder << testing::PrintToString(ids) << testing::PrintToString(words);
      }
      matches += match.has_value();
    }
    EXPECT_GT(matches, 500) << decoder;
  }
}

TEST(StopMatcher, PrefersTheEarliestStartThenTheLongerWord) {
  const auto tokenizer = WithDecoder(kByteLevel);
  const std::vector<std::string> words = {"b", "aa", "aab"};
  StopMatcher matcher(*tokenizer, words, true);
  EXPECT_EQ(matcher.Append(kA), std::nullopt);
  EXPECT_EQ(matcher.Append(kAb), (StopMatch{0, 2}));
}

TEST(StopMatcher, FollowsAMillionBytesThatEachCompleteNoWord) {
  for (const std::string_view decoder : {kByteLevel, kFallback}) {
    const auto tokenizer = WithDecoder(decoder);
    const std::vector<std::string> words = {"\uFFFD", "€a"};
    StopMatcher matcher(*tokenizer, words, true);
    for (int i = 0; i < 999'999; ++i) ASSERT_FALSE(matcher.Append(kE2 + i % 3));
    EXPECT_EQ(matcher.Append(kA), (StopMatch{999'996, 1}));
  }
}

}  // namespace
}  // namespace chorus
