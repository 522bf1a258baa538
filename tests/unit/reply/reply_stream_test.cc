#include <random>

#include "tests/unit/reply/stream_check.h"
#include "tests/unit/reply/toy_model.h"
#include "tests/unit/tokenizer/toy_tokenizer.h"
#include "text/reply/built_in_formats.h"

namespace chorus {
namespace {

constexpr std::string_view kStreamedChannels = R"json({"start_anchor": "<start>assistant",
  "fields": {"thinking": {"open": "<channel>analysis<message>", "close_pattern": "<end>\\s*"},
  "content": {"open": "<channel>final<message>", "close": ["<end>", "<eos>"]},
  "tool_calls": {"open_pattern": "to=(?P<name>\\w+)<message>", "close": "<eos>", "content": "json",
                 "transform": {"function": {"name": "{name}", "arguments": "{content}"}}}}})json";

// What real templates seldom have: lookaheads, markers at the very end, other fields, and a join.
constexpr std::string_view kOddMarkers = R"json({"start_anchor": "A:", "fields": {
  "thinking": {"open_pattern": "\\s*\\[(?=.*?;)", "close_pattern": "\\s*;"},
  "note": {"open": ["{", "{}"], "close": "}"},
  "tool_calls": {"open": "<tool_call>", "close": "</tool_call>", "content": "json"},
  "content": {"close_pattern": "<end>\\s*|$", "repeats": true, "join": " + ",
              "content_args": {"strip": false}}}})json";

// Here the text outside all fields is the thinking.
constexpr std::string_view kOuterThinking = R"json({"start_anchor": "A:", "fields": {
  "thinking": {"close": ";"}, "content": {"open": "[", "close": "]"}}})json";

const std::vector<std::string> kStreamedMarkers = {
    "<tool_call>",   "</tool_call>", "[TOOL_CALLS]", "[ARGS]",  "<|python_tag|>",
    "<|tool_call|>", "<think>",      "</think>",     "[THINK]", "[/THINK]",
    "<start>",       "<channel>",    "<message>",    "<end>"};

// A "~" parts a marker, which the model thus spells out.
std::vector<TokenId> WrittenTokens(const Tokenizer& tokenizer, std::string_view written) {
  std::vector<TokenId> tokens;
  for (const std::string_view part : absl::StrSplit(written, '~'))
    std::ranges::copy(tokenizer.Encode(part, false).value(), std::back_inserter(tokens));
  return tokens;
}

// The answer and the reasoning that have been streamed after `written`, with a "|" between them.
std::string SoFar(const ToyModel& model, const ReplyFormat& format, std::string_view written,
                  ReplyInput input = {}, const std::vector<std::string>& stop_words = {}) {
  const std::vector<TokenId> tokens = WrittenTokens(model.tokenizer(), written);
  input.tokens = tokens;
  const Streamed streamed = StreamAndCompare(format, model.tokenizer(), input, stop_words);
  EXPECT_EQ(streamed.problem, "") << written;
  return streamed.answer + "|" + streamed.reasoning;
}

TEST(ReplyStream, HoldsBackOnlyWhatIsInDoubt) {
  const ToyModel model({.added = kStreamedMarkers, .chat_template = "<tool_call></tool_call>"});
  const ReplyFormat format = *model.Load();
  EXPECT_EQ(SoFar(model, format, "<think>\nOne two"), "|One two");
  EXPECT_EQ(SoFar(model, format, "<think>\nOne \n</"), "|One");
  EXPECT_EQ(SoFar(model, format, "One</think>\n\nA < b", {.prefix = "<think>"}), "A < b|One");
  EXPECT_EQ(SoFar(model, format, "<think> One</think>\nA", {.splits_reasoning = false}),
            "<think> One</think>\nA|");
  EXPECT_EQ(SoFar(model, format, "Look: \n<tool_call>{} then"), "Look:|");
  EXPECT_EQ(SoFar(model, format, "Say <tool~_call> to call"), "Say <tool_call> to call|");
  EXPECT_EQ(SoFar(model, format, "Well, sto", {}, {"stop"}), "Well,|");
  EXPECT_EQ(SoFar(model, format, " Well, sto", {.parses_calls = false}, {"stop"}), " Well, |");
}

TEST(ReplyStream, FollowsChannelsAndCallsWithoutMarkers) {
  const ToyModel model({.special = kStreamedMarkers, .chat_template = "<|python_tag|>"});
  const ReplyFormat channels = *model.Load(kStreamedChannels);
  const std::string thought = "<channel>analysis<message>Hm, so";
  EXPECT_EQ(SoFar(model, channels, thought), "|Hm, so");
  EXPECT_EQ(SoFar(model, channels, thought + "<end><start>assistant<channel>final<message>Yes"),
            "Yes|Hm, so");
  EXPECT_EQ(SoFar(model, channels, R"({"a": 1)"), R"({"a": 1|)");

  const ReplyFormat llama = *model.Load();
  EXPECT_EQ(SoFar(model, llama, R"({"name": "Ann",)"), "|");
  EXPECT_EQ(SoFar(model, llama, R"({"name": "Ann", "age)"), R"({"name": "Ann", "age|)");
  const std::string mention = R"(Write {"name": "f", "parameters": {}} there)";
  EXPECT_EQ(SoFar(model, llama, mention), mention + "|");
}

TEST(ReplyStream, NeverTakesBackAnyOfARandomReply) {
  std::vector<std::string> pieces = {"\n",
                                     " ",
                                     "\t",
                                     "a",
                                     "b c",
                                     "{",
                                     "}",
                                     "[",
                                     "]",
                                     ";",
                                     "<",
                                     "A:",
                                     "assistant",
                                     "to=f<message>{}",
                                     "<tool~_call>",
                                     "</th~ink>",
                                     "<th~ink>",
                                     "[/TH~INK]",
                                     "<e~nd>",
                                     "<channel>final<message>",
                                     "<channel>analysis<message>",
                                     "<start>assistant",
                                     R"({"name": "f", "parameters": {}})",
                                     R"(<tool_call>{"name": "f"}</tool_call>)",
                                     R"([TOOL_CALLS]f[ARGS]{})"};
  pieces.insert(pieces.end(), kStreamedMarkers.begin(), kStreamedMarkers.end());
  const std::vector<std::vector<std::string>> stop_lists = {
      {}, {}, {" c", "k>a"}, {"<end>", "\n["}};
  std::vector<std::pair<std::string_view, std::string_view>> formats = {
      {"", "null"}, {"", kStreamedChannels}, {"", kOddMarkers}, {"", kOuterThinking}};
  for (const reply::BuiltInFormat& family : reply::BuiltInFormats()) {
    if (!family.traits.sign.empty()) formats.emplace_back(family.traits.sign, "null");
  }
  std::mt19937 random(0);
  const auto one_in = [&](unsigned count) { return random() % count == 0; };
  for (const auto& [sign, given] : formats) {
    for (ToyModel::Files files :
         {ToyModel::Files{.special = kStreamedMarkers}, {.added = kStreamedMarkers}, {}}) {
      files.chat_template = sign;
      const ToyModel model(files);
      const ReplyFormat format = *model.Load(given);
      size_t streamed_bytes = 0;
      for (int trial = 0; trial < 200; ++trial) {
        std::string written = one_in(4) ? "<think>" : one_in(2) ? "a" : "";
        for (size_t left = random() % 9; left > 0; --left)
          written += pieces[random() % pieces.size()];
        const std::vector<TokenId> tokens = WrittenTokens(model.tokenizer(), written);
        const ReplyInput input{.tokens = tokens,
                               .end_token = model.tokenizer().FindToken("<eos>"),
                               .keeps_special_tokens = one_in(4),
                               .prefix = one_in(6)   ? "<think>"
                                         : one_in(8) ? "<tool_"
                                                     : "",
                               .splits_reasoning = !one_in(3),
                               .parses_calls = !one_in(3)};
        const Streamed streamed = StreamAndCompare(format, model.tokenizer(), input,
                                                   stop_lists[random() % stop_lists.size()]);
        ASSERT_EQ(streamed.problem, "") << written << " in " << sign << given << ", " << trial;
        streamed_bytes += streamed.answer.size() + streamed.reasoning.size();
      }
      EXPECT_GT(streamed_bytes, 600) << sign << given;
    }
  }
}

// With byte fallback, a stray byte turns the characters before it into U+FFFD.
TEST(ReplyStream, WaitsForWholeCharacters) {
  const auto tokenizer =
      *LoadJson(ToyJson({"<s>", "▁", "▁a", "<0xC3>", "<0xA9>", "<0x20>", "<think>", "</think>"},
                        absl::StrCat(kSpecialToken, R"("decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
          {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)"),
                        R"("byte_fallback": true, "merges": [],)"));
  const ReplyFormat format = ReplyFormat::ThinkingOnly(tokenizer.get());
  std::mt19937 random(0);
  for (int trial = 0; trial < 3000; ++trial) {
    std::vector<TokenId> tokens(random() % 10);
    for (TokenId& token : tokens) token = static_cast<TokenId>(random() % 8);
    const bool inside = trial % 2 == 0;
    const ReplyInput input{.tokens = tokens, .continues_text = inside};
    ASSERT_EQ(StreamAndCompare(format, *tokenizer, input, {"é a"}).problem, "") << trial;

    tokens.push_back(2);  // which settles all before it
    TokenTextStream stream(*tokenizer, inside);
    std::vector<std::string> texts;
    for (const TokenId token : tokens)
      std::ranges::copy(stream.Append(token), std::back_inserter(texts));
    ASSERT_EQ(texts, tokenizer->DecodeEach(tokens, inside)) << trial;
  }
}

// If a token's cost grew with the reply, this would take minutes.
TEST(ReplyStream, TakesLongRepliesInLinearTime) {
  const ToyModel model({.special = kStreamedMarkers, .chat_template = "<|python_tag|>"});
  const ReplyFormat format = *model.Load();
  constexpr size_t kLength = 200'000;
  const auto streamed_bytes = [&](std::string_view start, char repeated) {
    ReplyStream stream(&format, model.tokenizer(), {}, {});
    for (const TokenId token : WrittenTokens(model.tokenizer(), start)) stream.Append(token);
    for (size_t i = 0; i < kLength; ++i) stream.Append(repeated);
    return stream.answer().size() + stream.reasoning().size();
  };
  EXPECT_EQ(streamed_bytes("", 'a'), kLength);
  EXPECT_EQ(streamed_bytes("<think>", 'a'), kLength);
  EXPECT_EQ(streamed_bytes("", ' '), 0);
  EXPECT_EQ(streamed_bytes("a", ' '), 1);
  EXPECT_EQ(streamed_bytes(R"({"name": ")", 'a'), 0);
}

}  // namespace
}  // namespace chorus
