#include "data/output/result_formatter.h"

#include "tasks/results.h"
#include "tests/support/matchers.h"
#include "tests/unit/tokenizer/toy_tokenizer.h"

namespace chorus {
namespace {

wire::Result Generated(int tokens, size_t text_bytes) {
  wire::Result result = StartResult({.index = 7}, FinishReason::kLength, "", {1, 0, tokens});
  result.set_sample(1);
  wire::Generation& made = *result.mutable_generation();
  made.mutable_options()->set_logprobs(0);
  made.set_answer(" \"" + std::string(text_bytes, 'a'));
  for (int i = 0; i < tokens; ++i) {
    made.add_tokens(0);
    made.mutable_scores()->add_logprobs(-0.5F * i);
  }
  return result;
}

TEST(ResultFormatter, AReplicaRendersOnlyLongListsAndTheLineIsTheSame) {
  const auto tokenizer = *LoadJson(ToyJson({"a"}, ""));
  const TaskOptions tasks{.sampling = {.return_log_probs = true},
                          .response = {.token_ids = true, .trim = true}};
  const OutputOptions output{};
  const ResultFormatter formatter({tasks, output, tokenizer.get(), "model"});
  for (const char* text : {"{}", R"({"custom_id": "x\"", "other" : 1.50})"}) {
    InputRow row{{.index = 7}, text};
    ASSERT_OK(row.Parse());
    for (const TaskKind kind : {wire::kGenerate, wire::kOpenAi}) {
      for (const auto& [tokens, text_bytes] : {std::pair{2, 10'000}, {500, 10}}) {
        const wire::Result typed = Generated(tokens, text_bytes);
        wire::Result sent = typed;
        formatter.RenderIfCostly(kind, sent);
        EXPECT_EQ(sent.has_rendered(), tokens == 500);
        const RowEcho echo = formatter.Echo(row, kind, /*samples=*/2);
        EXPECT_EQ(formatter.Format(echo, sent), formatter.Format(echo, typed));
        EXPECT_OK(ParseJson(formatter.Format(echo, sent)));
      }
    }
  }
}

}  // namespace
}  // namespace chorus
