#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "launch/options/command_line.h"
#include "launch/options/config_file.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class Config : public ::testing::Test {
 protected:
  absl::StatusOr<Options> Parse(std::string_view yaml, std::vector<std::string> words = {},
                                const std::string& command = "generate") const {
    words.insert(words.begin(), {command, "--config", folder_.Write("c.yaml", yaml)});
    return ParseCommandLine(words);
  }

  ScratchFolder folder_;
};

TEST_F(Config, GivesEveryKindOfFlag) {
  const auto options = Parse(R"(---
hf_model_path: m  # a comment
--top-k: 010
seed: 18446744073709551615
system: no
trim: Yes
prefix-cache: off
no-skip-long-prompts: true
stop_words: ["\n", 1.50, "--tp", "[a]"]
termination-id: 7
prompt:
  - |
    two
    lines
  - ""
chat-template-kwargs: {enable_thinking: no, n: 3, text: "3", list: [0.5, y, null]}
config-overrides: '{"a": 1}'
...
)");
  ASSERT_OK(options);
  EXPECT_EQ(options->model.name, "m");
  EXPECT_EQ(options->sampling.top_k, 10);
  EXPECT_EQ(options->sampling.seed, UINT64_MAX);
  EXPECT_EQ(options->prompt.system, "no");
  EXPECT_EQ(options->prompt.chat, true);
  EXPECT_TRUE(options->response.trim);
  EXPECT_FALSE(options->engine.scheduling.prefix_cache);
  EXPECT_FALSE(options->skip_long_prompts);
  EXPECT_EQ(options->sampling.stop_words, (std::vector<std::string>{"\n", "1.50", "--tp", "[a]"}));
  EXPECT_EQ(options->sampling.termination_id, std::vector<TokenId>{7});
  EXPECT_THAT(options->input.prompts, ElementsAre("two\nlines\n", ""));
  EXPECT_EQ(DumpJson(options->prompt.template_arguments),
            R"({"enable_thinking":false,"n":3,"text":"3","list":[0.5,"y",null]})");
  EXPECT_EQ(options->model.config_overrides["a"], 1);
}

TEST_F(Config, CommandLineWins) {
  const std::string yaml =
      "model: a\ntrim: true\nchat: true\nstop-words: [x, y]\ninput: i\noutput: o\ntop-k: 5\n"
      "messages-column: m\nengine: dynamic\nignore-eos: true\n";
  const auto options =
      Parse(yaml, {"in", "--model-id", "b", "--no-trim", "--no-chat", "--stop-words", "z",
                   "--prompt-column", "p", "--use-legacy-generation", "--termination-id", "2"});
  ASSERT_OK(options);
  EXPECT_EQ(options->model.name, "b");
  EXPECT_FALSE(options->response.trim);
  EXPECT_EQ(options->prompt.chat, false);
  EXPECT_EQ(options->sampling.stop_words, std::vector<std::string>{"z"});
  EXPECT_EQ(options->input.path, "in");
  EXPECT_EQ(options->output.path, "o");
  EXPECT_EQ(options->sampling.top_k, 5);
  EXPECT_EQ(options->prompt.messages_column, "");
  EXPECT_TRUE(options->engine.scheduling.static_batches);
  EXPECT_EQ(options->sampling.ignore_eos, std::nullopt);
  EXPECT_EQ(Parse(yaml, {"in", "out"})->output.path, "out");
  EXPECT_FALSE(Parse("", {"--trim", "--no-trim"})->response.trim);
  EXPECT_TRUE(Parse("", {"--no-trim", "--trim"})->response.trim);
}

TEST_F(Config, LaterFileWins) {
  const std::string later = folder_.Write("later.yaml", "top-k: 2\ntrim: false\nstop-words: []");
  const auto options = Parse("top-k: 1\ntrim: true\nstop-words: x\nseed: 4", {"--config", later});
  ASSERT_OK(options);
  EXPECT_EQ(options->sampling.top_k, 2);
  EXPECT_FALSE(options->response.trim);
  EXPECT_EQ(options->sampling.stop_words, std::nullopt);
  EXPECT_EQ(options->sampling.seed, 4);
}

TEST_F(Config, OneFileServesTokenizeGenerateAndPlan) {
  const auto options = Parse("model: m\ntemperature: 1\ntp: 2", {}, "tokenize");
  ASSERT_OK(options);
  EXPECT_THAT(options->notices, ElementsAre(HasSubstr("has no use for temperature, tp")));
  EXPECT_THAT(Parse("gpus: 8")->notices, ElementsAre(HasSubstr("has no use for gpus")));
  EXPECT_ERROR(Parse("temperatur: 1", {}, "tokenize"), "has no flag --temperatur");
  EXPECT_ERROR(Parse("temperature: 1", {}, "convert"), "has no flag --temperature");
  EXPECT_EQ(Parse("model: m\noutput: o\ntp: 2", {}, "convert")->convert.parallel.tensor, 2);
}

TEST_F(Config, ReadsFilesAsPeopleSaveThem) {
  const std::string clean = "# note\nsystem: |\n  a\n  b\n\ntop-k: 3\n";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : clean) utf16 += {letter, '\0'};
  for (const std::string& text :
       {"\xEF\xBB\xBF" + clean, absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
        absl::StrReplaceAll(clean, {{"\n", "\r"}}), utf16, clean.substr(0, clean.size() - 1),
        clean + "---\n", std::string(R"({"system": "a\nb\n", "top_k": 3})")}) {
    const auto options = Parse(text);
    ASSERT_OK(options) << text;
    EXPECT_EQ(options->prompt.system, "a\nb\n");
    EXPECT_EQ(options->sampling.top_k, 3);
  }
  EXPECT_OK(Parse("# nothing yet\n"));
}

TEST_F(Config, NamesTheLineAndTheCause) {
  for (const auto& [yaml, cause] : std::vector<std::pair<std::string, std::string>>{
           {"max_tokens: 5", "max_tokens has two meanings; write max-new-tokens"},
           {"max-tokens: 5", "max-tokens has two meanings"},
           {"temprature: 1", "has no flag --temprature; did you mean --temperature?"},
           {"top-p: 1.5", "--top-p 1.5: expected a number from 0 to 1"},
           {"model_id: b", "model_id is already set in"},
           {"trim: maybe", "trim is a switch; expected true or false"},
           {"system: # hello", "system has no value"},
           {"system: !important x", "system has a YAML tag"},
           {"system: [INST]", "system takes one value, not a list"},
           {"system: {name}", "system takes no keys"},
           {"system: note: this", "no quotes"},
           {"top-k:\u00A01", "line 2 has a no-break space"},
           {"```", "Markdown fence"},
           {"stop-words: [a, null]", "put it in quotes"},
           {"config-overrides: {a:1}", "has a key that is not a name"},
           {"sampling: {top-k: 1}", "not grouped in sections"},
           {"config: other.yaml", "give --config twice"},
           {"--- {top-k: 1}", "a second document"},
           {"config-overrides: &a {a: *a}", "nested over the limit"}}) {
    const auto options = Parse("model: a\n" + yaml + "\n");
    EXPECT_ERROR(options, "c.yaml, line 2: ") << yaml;
    EXPECT_ERROR(options, cause);
  }
  EXPECT_ERROR(Parse("system: \"open\ntop-k: 1\n"), "a quote is never closed");
  EXPECT_ERROR(Parse("- a\n"), "expected a flag on each line");
  EXPECT_ERROR(Parse("", {"--config", "absent.yaml"}), "--config: cannot open absent.yaml");
}

TEST_F(Config, NeverShowsAToken) {
  for (const char* yaml : {"hf-token:secret", "a: b\nhf-token:secret", "a: b\nhf-token=secret",
                           "hf-tokn: secret", "hf-token: [secret]", "hf-token: \"secret"}) {
    const auto options = Parse(yaml);
    ASSERT_FALSE(options.ok()) << yaml;
    EXPECT_THAT(std::string(options.status().message()), Not(HasSubstr("secret")));
  }
}

TEST_F(Config, RefusesWhatPassesItsLimits) {
  EXPECT_ERROR(Parse(std::string(kMaxConfigBytes + 1, '#')), "over the limit of 1 MiB");
  EXPECT_ERROR(Parse("prompt: " + std::string(20000, '[')), "nested too deeply");
  std::string doubling = "config-overrides:\n  k0: &k0 " + std::string(100, 'x') + "\n";
  for (int i = 1; i < 60; ++i) {
    absl::StrAppend(&doubling, "  k", i, ": &k", i, " [*k", i - 1, ", *k", i - 1, "]\n");
  }
  EXPECT_ERROR(Parse(doubling), "aliases that pass the limit");
}

TEST_F(Config, AnyTextGivesEntriesOrAMessage) {
  const std::vector<std::string> pool = {"a", ": ", ":",  "\n",  "  ",  "- ", "[",  "]",  "{",
                                         "}", ",",  "\"", "'",   "&x ", "*x", "!",  "|",  ">",
                                         "#", "? ", "~",  "---", "...", "\t", "%Y", "\\", "é"};
  std::mt19937 random(6);
  int parsed = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text = trial % 2 == 0 ? "key: " : "";
    for (size_t i = random() % 10; i > 0; --i) text += pool[random() % pool.size()];
    const auto entries = ParseConfigEntries(text, "f");
    if (!entries.ok()) {
      ASSERT_TRUE(entries.status().message().starts_with("f")) << text;
      continue;
    }
    for (const ConfigEntry& entry : *entries) {
      ++parsed;
      ASSERT_TRUE(entry.kind == ConfigEntry::Kind::kList || entry.values.size() == 1) << text;
      if (entry.kind == ConfigEntry::Kind::kObject) {
        ASSERT_OK(ParseJson(entry.values[0])) << text;
      }
    }
  }
  EXPECT_GT(parsed, 200);
}

}  // namespace
}  // namespace chorus
