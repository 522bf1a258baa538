#include <map>

#include "library/chorus/llm.h"
#include "tests/support/matchers.h"
#include "tests/unit/session/sample_models.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

LLM::Request Story(uint64_t seed, int tokens = 12) {
  return {"Once upon a time",
          {.max_new_tokens = tokens, .temperature = 1, .seed = seed, .ignore_eos = true}};
}

class LibraryTest : public testing::TestWithParam<std::string> {
 protected:
  LLM llm{{.model = kLlama,
           .device = GetParam(),
           .deterministic = true,
           .max_seq_length = 128,
           .max_batch_size = 4,
           .kv_cache_buffer_size_gb = 0.001}};
};

// The tiny model's tokens are mostly bytes, so characters span them and many are broken.
TEST_P(LibraryTest, ThePiecesMakeTheResponseAndNeverShowAStopWord) {
  std::vector<LLM::Request> requests(6);
  for (uint64_t seed = 0; seed < requests.size(); ++seed) requests[seed] = Story(seed, 24);
  const std::vector<LLM::Response> whole = llm.Generate(requests);
  for (size_t i = 1; i < requests.size(); ++i) {
    const std::string& text = whole[i].text;
    size_t begin = text.size() / 2;
    while (IsContinuation(text[begin])) ++begin;
    size_t end = begin + 6;
    while (IsContinuation(text[end])) ++end;
    requests[i].sampling.stop_words = {{text.substr(begin, end - begin), "never said"}};
  }
  std::map<size_t, std::string> streamed;
  int pieces = 0;
  const auto cut = llm.Generate(requests, [&](size_t request, std::string_view piece) {
    EXPECT_EQ(FindInvalidUtf8(piece), std::string::npos);
    streamed[request] += piece;
    return ++pieces > 0;
  });
  EXPECT_GT(pieces, 3 * requests.size());
  EXPECT_EQ(streamed[0], whole[0].text);
  for (size_t i = 1; i < requests.size(); ++i) {
    const std::string& text = whole[i].text;
    EXPECT_EQ(cut[i].finish_reason, "stop");
    EXPECT_EQ(cut[i].text, text.substr(0, text.find(requests[i].sampling.stop_words->front())));
    EXPECT_EQ(streamed[i], cut[i].text);
  }
}

TEST_P(LibraryTest, ConstrainsEachRequestByItself) {
  const auto responses = llm.Generate({{"A", {.json_schema = R"({"const": {"a": [1]}})"}},
                                       {"B", {.regex = "[x-z]{2}"}},
                                       {"C", {.one_of = {{"yes", "no"}}}},
                                       {"D", {.regex = "("}},
                                       {"E", {.max_new_tokens = 2, .logit_bias = {{7, 100}}}}});
  EXPECT_EQ(responses[0].text, R"({"a": [1]})");
  EXPECT_THAT(responses[1].text, testing::MatchesRegex("[x-z]{2}"));
  EXPECT_THAT(responses[2].text, testing::AnyOf("yes", "no"));
  EXPECT_THAT(responses[3].error, StartsWith("request 3: regex"));
  EXPECT_EQ(responses[4].token_ids, LLM::TokenIds({7, 7}));
}

TEST_P(LibraryTest, ACallbackCancelsOneRequestOrThrows) {
  const auto whole = llm.Generate({Story(1), Story(2)});
  const auto cut =
      llm.Generate({Story(1), Story(2)}, [](size_t request, auto) { return request == 1; });
  EXPECT_EQ(cut[0].finish_reason, "interrupted");
  EXPECT_LT(cut[0].token_ids.size(), whole[0].token_ids.size());
  EXPECT_EQ(cut[1].token_ids, whole[1].token_ids);

  const auto fail = [](size_t, std::string_view) -> bool { throw std::domain_error("mine"); };
  EXPECT_THROW(llm.Generate(std::vector(9, Story(1)), fail), std::domain_error);
  const auto again = [&](size_t, std::string_view) { return llm.Generate({}).empty(); };
  EXPECT_THROW(llm.Generate({Story(1)}, again), LLM::Error);
  EXPECT_EQ(llm.Generate({Story(2)})[0].token_ids, whole[1].token_ids);
}

TEST_P(LibraryTest, ABadRequestGetsAnErrorAndHarmsNoOther) {
  const auto responses = llm.Generate({{""},
                                       {"caf\xE9"},
                                       {LLM::TokenIds{1, -1}},
                                       {LLM::Chat()},
                                       {"a", {.top_p = 2}},
                                       {LLM::TokenIds(200, 5)},
                                       Story(1)});
  const std::vector<std::string> errors = {
      "the prompt is empty", "not UTF-8",  "outside the vocabulary",
      "a list of messages",  "top_p is 2", "leaves no room"};
  for (size_t i = 0; i < errors.size(); ++i) {
    EXPECT_EQ(responses[i].finish_reason, i == 5 ? "skipped" : "error");
    EXPECT_THAT(responses[i].error, StartsWith("request " + std::to_string(i) + ": "));
    EXPECT_THAT(responses[i].error, HasSubstr(errors[i]));
  }
  EXPECT_EQ(responses.back().text, llm.Generate({Story(1)})[0].text);
}

TEST_P(LibraryTest, OnlyASeedRepeatsASample) {
  LLM::Request request = Story(7);
  request.sampling.return_log_probs = true;
  const LLM::Response first = llm.Generate({request})[0];
  EXPECT_EQ(first.logprobs.size(), 12);
  request.prompt = first.prompt_token_ids;
  EXPECT_EQ(llm.Generate({Story(1), request})[1].logprobs, first.logprobs);
  request.sampling.seed.reset();
  EXPECT_NE(llm.Generate({request})[0].token_ids, llm.Generate({request})[0].token_ids);
}

TEST_P(LibraryTest, AVanishingTopPKeepsOneToken) {
  const auto responses = llm.Generate(
      {{"Once", {.max_new_tokens = 8, .top_p = 1e-50}}, {"Once", {.max_new_tokens = 8}}});
  EXPECT_EQ(responses[0].token_ids, responses[1].token_ids);
}

INSTANTIATE_TEST_SUITE_P(, LibraryTest, testing::ValuesIn(TestDevices()),
                         [](const auto& info) { return info.param; });

TEST(Library, SaysWhyItCannotLoad) {
  const auto expect = [](const LLM::Options& options, const char* text) {
    EXPECT_THAT([&] { const LLM llm(options); }, ThrowsMessage<LLM::Error>(HasSubstr(text)));
  };
  expect({}, "give a model");
  expect({.model = "/no/such/model", .device = "cpu"}, "no such folder");
  expect({.model = kLlama, .dtype = "int4"}, "expected one of bf16, fp16, fp32");
  expect({.model = kLlama, .max_batch_size = 0}, "max_batch_size is 0");
  expect({.model = kLlama, .ep = 0}, "ep is 0");
  expect({.model = kLlama, .tp = 2}, "mpirun -n 2");
}

}  // namespace
}  // namespace chorus
