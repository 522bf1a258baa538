#include "launch/options/command_line.h"

#include <random>

#include "launch/options/duration.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

absl::StatusOr<Options> Parse(std::vector<std::string> words) {
  words.insert(words.begin(), "generate");
  return ParseCommandLine(words);
}

TEST(CommandLine, DoctorTakesItsOwnFlagsAndNoPaths) {
  using Words = std::vector<std::string>;
  const auto options =
      ParseCommandLine(Words{"doctor", "--device", "cuda", "--distributed-timeout-minutes", "2"});
  ASSERT_OK(options);
  EXPECT_EQ(options->command, Command::kDoctor);
  EXPECT_EQ(options->engine.device, DeviceKind::kCuda);
  EXPECT_EQ(options->engine.timeout_minutes, 2);
  EXPECT_ERROR(ParseCommandLine(Words{"doctor", "in.jsonl"}), "takes no paths");
  EXPECT_ERROR(ParseCommandLine(Words{"doctor", "--model", "m"}), "has no flag --model");
  EXPECT_THAT(ParseCommandLine(Words{"doctor", "--help"})->help, Not(HasSubstr("INPUT")));
}

TEST(CommandLine, TakesMegatronsSpellings) {
  const auto options = Parse({"--hf_model_path",
                              "m",
                              "--prompt_file",
                              "in",
                              "--top_k=0",
                              "--max_tokens",
                              "7",
                              "--max-tokens",
                              "9",
                              "--prompt-file-num-truncate",
                              "010",
                              "--use-legacy-generation",
                              "--termination-id",
                              "-1",
                              "--pp",
                              "1",
                              "--no_prefix_cache",
                              "--seed",
                              "18446744073709551615",
                              "out.jsonl"});
  ASSERT_OK(options);
  EXPECT_EQ(options->model.name, "m");
  EXPECT_EQ(options->input.path, "in");
  EXPECT_EQ(options->output.path, "out.jsonl");
  EXPECT_EQ(options->engine.max_batch_tokens, 7);
  EXPECT_EQ(options->sampling.max_new_tokens, 9);
  EXPECT_EQ(options->input.max_rows, 10);
  EXPECT_EQ(options->sampling.seed, UINT64_MAX);
  EXPECT_EQ(options->sampling.termination_id, std::vector<TokenId>());
  EXPECT_TRUE(options->engine.scheduling.static_batches);
  EXPECT_FALSE(options->engine.scheduling.prefix_cache);
  EXPECT_THAT(options->notices,
              ElementsAre(HasSubstr("--max-batch-tokens"), HasSubstr("--max-new-tokens")));
}

TEST(CommandLine, TextArrivesAsItWasTyped) {
  const std::vector<std::string> texts = {"[INST] a, b [/INST]",
                                          "{}",
                                          "%%",
                                          "++",
                                          "---",
                                          "-1",
                                          "a_b",
                                          " x ",
                                          "'q'",
                                          "- item",
                                          "[[11]]",
                                          "[[]]",
                                          "\\n"};
  std::vector<std::string> words = {"--prompt", "", "--prompt=--tp", "--stop-words"};
  words.insert(words.end(), texts.begin(), texts.end());
  std::vector<std::string> prompts = {"", "--tp"};
  for (const std::string& text : texts) {
    words.insert(words.end(), {"--prompt", text});
    prompts.push_back(text);
  }
  const auto options = Parse(words);
  ASSERT_OK(options);
  EXPECT_EQ(options->input.prompts, prompts);
  EXPECT_EQ(options->sampling.stop_words, texts);
}

TEST(CommandLine, SaysWhatIsWrong) {
  EXPECT_ERROR(Parse({"--temprature", "1"}), "did you mean --temperature?");
  EXPECT_ERROR(Parse({"--top-p", "1.5"}), "--top-p 1.5: expected a number from 0 to 1");
  EXPECT_ERROR(Parse({"--temperature", "nan"}), "expected a number");
  EXPECT_ERROR(Parse({"--model", "--chat"}), "--model needs a value");
  EXPECT_ERROR(Parse({"--stop-words", "END", "in.jsonl"}), "swallowed in.jsonl");
  EXPECT_ERROR(Parse({"--stop-words", "END", "-"}), "swallowed -");
  EXPECT_ERROR(Parse({"in", "--stop-words", "END", "OUT.JSON"}), "swallowed OUT.JSON");
  EXPECT_THAT(std::string(Parse({"--hf-tokn=hf_secret"}).status().message()),
              Not(HasSubstr("secret")));
}

TEST(CommandLine, AnyWordsGiveOptionsOrAMessage) {
  const std::vector<std::string> pool = {"--n",
                                         "--seed",
                                         "--stop-words",
                                         "--chat",
                                         "--no-chat",
                                         "--prompt",
                                         "--",
                                         "-",
                                         "",
                                         "=",
                                         "-h",
                                         "-x",
                                         "--tp=",
                                         "3",
                                         "-3",
                                         "1e99",
                                         "{",
                                         "--config-overrides",
                                         "--termination-id",
                                         "\xFF",
                                         "--dtype"};
  std::mt19937 random(12);
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<std::string> words(random() % 5);
    for (std::string& word : words) word = pool[random() % pool.size()];
    const auto options = Parse(words);
    if (!options.ok()) {
      ASSERT_FALSE(options.status().message().empty());
    } else {
      ASSERT_EQ(options->command == Command::kNone, !options->help.empty());
    }
  }
}

TEST(Duration, OurFormsAndSlurms) {
  for (const auto& [text, seconds] :
       std::vector<std::pair<std::string, double>>{{"90", 90},
                                                   {"0.5", 0.5},
                                                   {"45m", 2700},
                                                   {"1.5h", 5400},
                                                   {"1d2h3m4s", 93784},
                                                   {"10:30", 630},
                                                   {"3:55:00", 14100},
                                                   {"2-1", 176400},
                                                   {"1-02:03", 93780},
                                                   {"1-02:03:04", 93784}}) {
    EXPECT_EQ(ParseDuration(text), seconds) << text;
  }
  for (const char* text :
       {"", "0", "-5", "5-", "h", "1h30", "30m1h", "5ms", "1e3", "nan", "1:2:3:4", "1::3", "1 h"}) {
    EXPECT_EQ(ParseDuration(text), std::nullopt) << text;
  }
  std::mt19937 random(0);
  for (int i = 0; i < 20'000; ++i) {
    std::string text(random() % 9, ' ');
    for (char& next : text) next = "0019.:-dhms"[random() % 11];
    ASSERT_GT(ParseDuration(text).value_or(1), 0) << text;
  }
}

}  // namespace
}  // namespace chorus
