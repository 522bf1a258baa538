#include "text/reply/response_template.h"

#include "tests/unit/reply/toy_model.h"

namespace chorus {
namespace {

std::string WithFields(std::string_view fields) {
  return absl::StrCat(R"({"start_anchor": "A:", "fields": {)", fields, "}}");
}

std::string Times(int count, std::string_view text) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

TEST(ResponseTemplate, ErrorsNameTheirCause) {
  const ToyModel model({});
  for (const auto& [field, cause] : std::vector<std::pair<std::string, std::string>>{
           {"3", "the field \"a\": expected an object"},
           {R"({"opens": "x"})", "unknown key \"opens\""},
           {R"({"ends_with_value": true})", "unknown key"},
           {R"({"open": ""})", "open must be"},
           {R"({"open": "x", "open_pattern": "x"})", "not both"},
           {R"({"close_pattern": "("})", "close_pattern: not a valid regular expression"},
           {R"j({"open_pattern": "(?P<n>x)"})j", "no transform"},
           {R"({"content": "yaml"})", "unknown content parser \"yaml\""},
           {R"({"content": "xml-inline"})", "tag_pattern"},
           {R"({"content": "json", "content_args": {"string_delims": [["", ""]]}})", "pairs"},
           {R"({"content": "kv-lines", "content_args": {"kv_sep": ""}})", "kv_sep"},
           {R"({"join": ""})", "repeats"},
           {R"({"transform": "a {content}"})", "mixes a placeholder"},
           {R"({"transform_each": true})", "needs a transform"},
           {R"({}, "b": {})", "only one field"},
           {R"({"open": ")" + Times(70'000, "x") + "\"}", "limit of 65536 bytes"},
           {R"({"transform": ")" + Times(2000, "x") + "\"}", "limit of 1024 bytes"},
           {R"({"content_args": )" + Times(10, R"({"value_parser": {"args": )") + "{}" +
                Times(21, "}"),
            "nested more than 8"}}) {
    EXPECT_ERROR(model.Load(WithFields("\"a\": " + field)), cause);
  }
  EXPECT_ERROR(model.Load(R"({"fields": {"a": {}}})"), "start_anchor");
  EXPECT_ERROR(model.Load(WithFields("")), "1 to 32 members");
}

TEST(ResponseTemplate, AGivenOneReplacesTheTokenizers) {
  const ToyModel model({.settings = R"({"response_template": {"version": 2}})"});
  EXPECT_ERROR(model.Load(), "tokenizer_config.json: response_template: version 2");
  EXPECT_EQ(model.Load(WithFields(R"("content": {})"))->name(), "given");
}

TEST(ResponseTemplate, TheTokenizerMayListItsControlTokens) {
  const std::string given = WithFields(R"("tool_calls": {"open": "<call>", "content": "json"})");
  for (const bool listed : {false, true}) {
    const ToyModel model({.added = {"<call>"},
                          .settings = listed ? R"({"chat_control_tokens": ["<call>"]})" : "{}"});
    EXPECT_EQ(model.Parse(*model.Load(given), R"(<ca~ll>{"name": "f"})").tool_calls.empty(),
              listed);
  }
}

TEST(ResponseTemplate, OtherFieldsStayInTheAnswer) {
  const ToyModel model({});
  const ReplyFormat format = *model.Load(WithFields(R"(
      "score": {"open": "<s>", "close": "</s>", "content": "int", "optional": false},
      "content": {"open": "<a>", "close": "</a>"},
      "tool_calls": {"open": "<c>", "close": "</c>", "content": "json"})"));
  EXPECT_EQ(Shown(model.Parse(format, R"(<a>1</a><a>2</a><c>{"name": "f"}</c><s>x</s> 3)")),
            "1\n2\n<s>x</s> 3||f{}");
  EXPECT_EQ(Shown(model.Parse(format, " <a>1</a> ")), " <a>1</a> |");
}

// The steps that a search may take are linear in the text, so one that ends well was linear.
TEST(ResponseTemplate, CommonPatternsTakeLinearTime) {
  const std::string text = Times(50'000, "word ") + Times(200'000, "\n") + "<";
  for (const char* pattern :
       {R"(\s*(?:<think>)?(?=[\s\S]*?</think>))", R"(\s*</assistant>\s*|x$)"}) {
    reply::StepBudget budget(text.size());
    const reply::Regex regex = *reply::Regex::Compile(pattern);
    const auto match = reply::Search(regex, text, budget).From(0);
    ASSERT_OK(match);
    EXPECT_FALSE(*match);
  }
  const ToyModel model({.chat_template = "</tool_call>"});
  const std::string calls = Times(5000, R"(<tool_call>[[{"<tool_call>{"name": "f"}</tool_call>)");
  EXPECT_EQ(model.Load()->Parse({.text = calls}).tool_calls.size(), 5000);
}

TEST(ResponseTemplate, APatternThatTakesTooLongLeavesTheText) {
  const ToyModel model({});
  const std::string text = Times(100'000, "a") + "!";
  for (const std::string_view pattern : {"(a+)+$", "(?:a|aa)*[bc]", "(?=a*[bc])"}) {
    const ReplyFormat format = *model.Load(
        WithFields(absl::StrCat(R"("tool_calls": {"open_pattern": ")", pattern, "\"}")));
    const Reply reply = format.Parse({.text = text});
    EXPECT_EQ(reply.answer, text);
    EXPECT_THAT(reply.call_error, ::testing::HasSubstr("too many steps")) << pattern;
  }
}

TEST(ResponseTemplate, EmptyMarkersDoNotLoop) {
  const ToyModel model({});
  const ReplyFormat format =
      *model.Load(WithFields(R"("tool_calls": {"open_pattern": "", "close_pattern": ""})"));
  EXPECT_EQ(format.Parse({.text = "abc"}).answer, "abc");
}

}  // namespace
}  // namespace chorus
