#include "absl/strings/str_replace.h"
#include "tests/unit/reply/toy_model.h"

namespace chorus {
namespace {

// A template whose own rules for <think> are laxer than ours.
constexpr std::string_view kLaxThinking = R"json({"start_anchor": "A:", "fields": {
  "reasoning_content": {"open_pattern": "(?:<think>)?(?=.*?</think>)", "close": "</think>"},
  "tool_calls": {"open": "<call>", "close": "</call>", "content": "json"}, "content": {}}})json";

constexpr std::string_view kChannels = R"json({"start_anchor": "<start>assistant", "fields": {
  "thinking": {"open": "<channel>analysis<message>", "close_pattern": "<end>\\s*"},
  "content": {"open": "<channel>final<message>", "close": ["<end>", "<eos>"]},
  "tool_calls": {"open_pattern": "to=(?P<name>\\w+)<message>", "close": "<eos>", "content": "json",
                 "transform": {"function": {"name": "{name}", "arguments": "{content}"}}}}})json";

ToyModel::Files ChannelFiles() {
  return {.special = {"<start>", "<channel>", "<message>", "<end>"}};
}

TEST(Thinking, EveryPairOfTagsSplitsInEveryFormat) {
  for (const auto& [start, end] : kThinkingTags) {
    const std::vector<std::string> tags = {std::string(start), std::string(end)};
    for (const ToyModel::Files& files : {ToyModel::Files{.special = tags}, {.added = tags}, {}}) {
      if (files.special.empty() && files.added.empty() && start.starts_with("◁")) continue;
      const ToyModel model(files);
      for (const ReplyFormat& format : {ReplyFormat::ThinkingOnly(&model.tokenizer()),
                                        *model.Load(kLaxThinking), *model.Load(kChannels)}) {
        for (const bool keeps : {false, true}) {
          const auto parse = [&](std::string_view text, std::string_view prefix = "") {
            return Shown(model.Parse(format, absl::StrReplaceAll(text, {{"(", start}, {")", end}}),
                                     {.keeps_special_tokens = keeps, .prefix = prefix}));
          };
          EXPECT_EQ(parse(" \n( a\n)\r\n \tb <eos>"), "\tb |a");
          EXPECT_EQ(parse("()b"), "b|");
          EXPECT_EQ(parse("(cut short "), "|cut short");
          EXPECT_EQ(parse("a)\nb", start), "b|a");
          EXPECT_EQ(parse("(a)b", start), "b|a");
          EXPECT_EQ(parse("cut short", start), "|cut short");
          EXPECT_EQ(parse("a)b", "<think>"), "b|a");  // as an older journal says it
          EXPECT_EQ(parse("\n plain \n"), "\n plain \n|");
        }
      }
    }
  }
}

TEST(Thinking, StartsOnlyAtTheStart) {
  const ToyModel model({.added = {"<think>", "</think>"}});
  for (const std::string_view text : {"a <think>b</think> c", "a</think> b "})
    EXPECT_EQ(model.Parse(*model.Load(kLaxThinking), text).answer, text);
}

TEST(Thinking, ATagThatIsATokenCountsOnlyAsThatToken) {
  const ToyModel model({.added = {"<think>", "</think>"}});
  const ReplyFormat format = *model.Load();
  EXPECT_EQ(Shown(model.Parse(format, "<think>a</thi~nk>b</think>c")), "c|a</think>b");
  EXPECT_EQ(Shown(model.Parse(format, "a</thi~nk>b", {.prefix = "<think>"})), "|a</think>b");
  // A model that spells out the first may spell out the second.
  EXPECT_EQ(Shown(model.Parse(format, "<thi~nk>a</thi~nk>b")), "b|a");
  EXPECT_EQ(Shown(model.Parse(format, "<think>a</think>b", {.text = "<think>a"})), "|a");
}

TEST(Thinking, NeedsNoTokenizer) {
  EXPECT_EQ(Shown(ReplyFormat().Parse({.text = "◁think▷a◁/think▷ b"})), "b|a");
}

TEST(Thinking, HoldsNoCallsAndStaysUnlessSplit) {
  const ToyModel model({});
  const ReplyFormat format = *model.Load(kLaxThinking);
  const std::string text =
      R"(<think><call>{"name": "f"}</call></think> a<call>{"name": "g"}</call>)";
  EXPECT_EQ(Shown(model.Parse(format, text)), R"(a|<call>{"name": "f"}</call>|g{})");
  EXPECT_EQ(Shown(model.Parse(format, text, {.splits_reasoning = false})),
            R"(<think><call>{"name": "f"}</call></think> a||g{})");
  EXPECT_EQ(model.Parse(format, text, {.parses_calls = false}).answer,
            R"(a<call>{"name": "g"}</call>)");
}

TEST(Thinking, AFormatsOwnIsSplitToo) {
  const ToyModel model(ChannelFiles());
  const ReplyFormat format = *model.Load(kChannels);
  const std::string thought = "<channel>analysis<message>a<end><start>assistant";
  const std::string answer = "<channel>final<message>b<eos>";
  for (const bool keeps : {false, true}) {
    const ReplyInput input{.keeps_special_tokens = keeps};
    EXPECT_EQ(Shown(model.Parse(format, absl::StrCat(thought, thought, answer), input)),
              "b|a\n\na");
    EXPECT_EQ(Shown(model.Parse(format, thought + " to=f<message>{}<eos>", input)), "|a|f{}");
    EXPECT_EQ(Shown(model.Parse(format, answer, input)), "b|");
  }
  EXPECT_EQ(Shown(model.Parse(format, "<channel>analysis<message>cut")), "|cut");
  EXPECT_EQ(Shown(model.Parse(format, thought + "stray" + answer)), "stray\nb|a");
  EXPECT_EQ(Shown(model.Parse(format, thought + answer, {.splits_reasoning = false})),
            "analysisaassistantfinalb|");
  EXPECT_EQ(format.thinking_tags()->start, "<channel>analysis<message>");
  EXPECT_EQ(format.thinking_tags()->end, "<end>");
}

TEST(Thinking, ThePromptMayOpenIt) {
  const ToyModel model(ChannelFiles());
  const ReplyFormat format = *model.Load(kChannels);
  EXPECT_EQ(format.PrefixOf("Q [THINK]\n", false), "[THINK]");
  EXPECT_EQ(format.PrefixOf("Q <think>\n\n</think>\n\n", false), "");
  EXPECT_EQ(format.PrefixOf("What is <think> for?", false), "");
  EXPECT_EQ(format.PrefixOf("Q <think>Well,", true), "<think>");
  EXPECT_EQ(format.PrefixOf("Q<start>assistant", false), "");

  const std::string prefix = format.PrefixOf("<start>assistant<channel>analysis<message>So", true);
  EXPECT_EQ(prefix, "<channel>analysis<message>");
  EXPECT_EQ(Shown(model.Parse(format, "a<end><channel>final<message>b", {.prefix = prefix})),
            "b|a");
}

TEST(Thinking, TheChatTemplateShowsTheTags) {
  EXPECT_EQ(ToyModel({.chat_template = "[THINK]"}).Load()->thinking_tags()->end, "[/THINK]");
  EXPECT_FALSE(ToyModel({.chat_template = "Hi"}).Load()->thinking_tags());
}

}  // namespace
}  // namespace chorus
