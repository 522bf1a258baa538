#include <random>

#include "absl/strings/str_replace.h"
#include "tests/unit/reply/toy_model.h"
#include "text/reply/built_in_formats.h"

namespace chorus {
namespace {

using ::testing::HasSubstr;

ToyModel::Files HermesFiles() {
  return {.added = {"<tool_call>", "</tool_call>"},
          .chat_template = "Call tools as <tool_call>{}</tool_call>"};
}

constexpr std::string_view kGoodCall =
    R"(<tool_call>{"name": "f", "arguments": {"a":1}}</tool_call>)";

TEST(Calls, TheTextAroundThemIsKept) {
  const ToyModel model(HermesFiles());
  const std::string text =
      absl::StrCat("One.\n", kGoodCall, "\nTwo.\n", kGoodCall, "\n", kGoodCall, " Three.");
  EXPECT_EQ(Shown(model.Parse(*model.Load(), text)), R"(One.)"
                                                     "\nTwo.\n"
                                                     R"(Three.||f{"a": 1}|f{"a": 1}|f{"a": 1})");
}

TEST(Calls, ABadOneStaysAsText) {
  const ToyModel model(
      {.special = {"<tool_call>", "</tool_call>"}, .chat_template = "</tool_call>"});
  const ReplyFormat format = *model.Load();
  for (const auto& [body, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"name": "f", "arguments": {"a": }})", "not valid JSON"},
           {R"({"name": "f", "arguments": {"a": "x}})", "not valid JSON"},
           {R"({"name": "f", "arguments": {}}})", "not valid JSON"},
           {R"({"arguments": {}})", "has no name"},
           {"7", "has no name"},
           {"[]", "is empty"},
           {R"({"name": "f", "arguments": [1]})", "not an object"},
           {R"({"name": "f", "arguments": "a"})", "not an object"},
           {R"({"name": "f", "arguments": {}, "a": 1})", R"("a" outside its arguments)"}}) {
    const std::string bad = "<tool_call>" + body + "</tool_call>";
    const Reply reply = model.Parse(format, absl::StrCat(kGoodCall, bad, kGoodCall));
    EXPECT_EQ(Shown(reply), bad + R"(||f{"a": 1}|f{"a": 1})");
    EXPECT_THAT(reply.call_error, HasSubstr(cause));
  }
  const std::string cut = R"( So <tool_call>{"name": "f", "argu)";
  EXPECT_EQ(model.Parse(format, cut).answer, cut);
  EXPECT_THAT(model.Parse(format, cut).call_error, HasSubstr("cut short"));
}

TEST(Calls, AMarkerThatIsSpelledOutOrInsideAStringIsText) {
  const ToyModel model(HermesFiles());
  const ReplyFormat format = *model.Load();
  EXPECT_EQ(Shown(model.Parse(format, R"(<tool~_call>{"name": "f"}</tool_call>)")),
            R"(<tool_call>{"name": "f"}</tool_call>|)");
  EXPECT_EQ(Shown(model.Parse(format, R"(<tool_call>{"name": "f", "arguments":
                                         {"</tool~_call>": "</tool_call>"}}</tool_call>)")),
            R"(||f{"</tool_call>": "</tool_call>"})");
}

TEST(Calls, MayHaveTheirArgumentsInAString) {
  const ToyModel model(HermesFiles());
  const std::string text =
      R"(<tool_call>{"name": "f", "arguments": "{\n  \"a\": 1\n}"}</tool_call>)";
  EXPECT_EQ(Shown(model.Parse(*model.Load(), text)), R"(||f{"a": 1})");
}

TEST(Calls, MayEndAtAStopWord) {
  const ToyModel model({.special = {"</tool_call>"}, .chat_template = "</tool_call>"});
  for (const std::string_view text : {kGoodCall, kGoodCall.substr(0, kGoodCall.rfind('<'))})
    EXPECT_EQ(Shown(model.Parse(*model.Load(), kGoodCall, {.text = text})), R"(||f{"a": 1})");
}

TEST(Calls, MayBeBegunByThePrompt) {
  const ToyModel model(HermesFiles());
  const ReplyFormat format = *model.Load();
  const std::string prompt = "<tool_call> ? <|im_start|>assistant\nSo <tool_call>{\"name\": ";
  const std::string prefix = format.PrefixOf(prompt, /*continued_final_message=*/true);
  EXPECT_EQ(prefix, "<tool_call>{\"name\": ");
  EXPECT_EQ(Shown(model.Parse(format, "\"f\"}</tool_call>", {.prefix = prefix})), "||f{}");
  EXPECT_EQ(format.PrefixOf(prompt, /*continued_final_message=*/false), "");
}

TEST(Calls, OfLlama) {
  const ToyModel model({.special = {"<|python_tag|>"}, .chat_template = "<|python_tag|>"});
  const ReplyFormat format = *model.Load();
  EXPECT_EQ(format.name(), "llama3");
  const auto parse = [&](std::string_view text) {
    return Shown(model.Parse(
        format, absl::StrReplaceAll(text, {{"@", R"({"name": "f", "parameters": {}})"}})));
  };
  EXPECT_EQ(parse("@<eos>"), "||f{}");
  EXPECT_EQ(parse("<|python_tag|>@; @;<eos>"), "||f{}|f{}");
  EXPECT_EQ(parse("Well. <|python_tag|>@\n@ Done."), "Well.\nDone.||f{}|f{}");
  EXPECT_EQ(parse(R"({"type": "function", "name": "f", "parameters": {}})"), "||f{}");
  EXPECT_EQ(parse("<|python_tag|>print(1)<eos>"), "<|python_tag|>print(1)|");
  for (const std::string_view answer :
       {R"( {"name": "Ann", "age": 3} )", "[1]", R"(Write {"name": "f", "parameters": {}})"}) {
    const Reply reply = model.Parse(format, answer);
    EXPECT_EQ(Shown(reply) + reply.call_error, absl::StrCat(answer, "|"));
  }
}

ToyModel::Files MistralFiles(std::string_view each_call, std::string_view start = "",
                             std::string_view end = "") {
  return {.special = {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"},
          .chat_template = absl::StrCat("{{ messages[0].content }}[/INST]{% if messages[1] %}",
                                        start, "{% for call in messages[1].tool_calls %}",
                                        each_call, "{% endfor %}", end, "<eos>{% endif %}")};
}

TEST(Calls, OfMistral) {
  const ToyModel model(
      MistralFiles("[TOOL_CALLS]{{ call.function.name }}[CALL_ID]{{ call.id }}"
                   "[ARGS]{{ call.function.arguments | tojson }}"));
  const ReplyFormat format = *model.Load();
  EXPECT_EQ(format.name(), "mistral");
  EXPECT_EQ(Shown(model.Parse(format, R"([THINK]a[/THINK][TOOL_CALLS]f[CALL_ID]x1[ARGS]{"a": "}"})"
                                      "[TOOL_CALLS]g[ARGS]{[TOOL_CALLS]h[ARGS]{} Done.<eos>")),
            R"([TOOL_CALLS]g[ARGS]{)"
            "\n"
            R"(Done.|a|f{"a": "}"}x1|h{})");

  const Json grammar = *format.CallGrammar({{{"f", {{"type", "object"}}}}}, /*several=*/false);
  const auto token = [&](std::string_view text) {
    return absl::StrCat(*model.tokenizer().FindToken(text));
  };
  const std::string expected = absl::StrReplaceAll(
      R"({"type": "sequence", "elements": [
      {"type": "regex", "pattern": "[ \\n]{0,2}"}, {"type": "token", "token": CALLS},
      {"type": "or", "elements": [{"type": "sequence", "elements": [
        {"type": "const_string", "value": "f"}, {"type": "token", "token": ID},
        {"type": "regex", "pattern": "[a-zA-Z0-9]{9}"}, {"type": "token", "token": ARGS},
        {"type": "json_schema", "json_schema": {"type": "object"}, "style": "json",
         "max_whitespace_cnt": 2}]}]}]})",
      {{"CALLS", token("[TOOL_CALLS]")}, {"ID", token("[CALL_ID]")}, {"ARGS", token("[ARGS]")}});
  EXPECT_EQ(grammar, *ParseJson(expected));
  EXPECT_ERROR(format.CallGrammar({{{"f g"}}}, false), "can't have the name \"f g\"");
  EXPECT_ERROR(format.CallGrammar({}, false), "no tool");
}

TEST(Calls, InAList) {
  const ToyModel mistral(MistralFiles(
      R"({{ (call.function | tojson)[:-1] }}, "id": "{{ call.id }}"}{{ '' if loop.last else ', ' }})",
      "[TOOL_CALLS] [", "]"));
  const ToyModel granite({.special = {"<|tool_call|>"}, .chat_template = "Use <|tool_call|>"});
  EXPECT_EQ(mistral.Load()->name(), "mistral-list");
  EXPECT_EQ(granite.Load()->name(), "granite3");
  const std::string grammar = DumpJson(mistral.Load()->CallGrammar({{{"f"}}}, true).value());
  EXPECT_THAT(grammar, ::testing::AllOf(HasSubstr("star"), HasSubstr("[a-zA-Z0-9]{9}"),
                                        ::testing::Not(HasSubstr("probe"))));
  const std::string list =
      R"([{"name": "f", "arguments": {}, "id": "x"}, {"a": 1}, {"name": "g"}] Ok)";
  for (const Reply& reply : {mistral.Parse(*mistral.Load(), "[TOOL_CALLS]" + list),
                             granite.Parse(*granite.Load(), "<|tool_call|>" + list)}) {
    EXPECT_EQ(Shown(reply), "{\"a\": 1}\nOk||f{}x|g{}");
    EXPECT_THAT(reply.call_error, HasSubstr("no name"));
  }
}

TEST(Calls, InXmlGetTheTypesOfTheirSchema) {
  const ToyModel model({.chat_template = "<function=example_function_name>"});
  const ReplyFormat format = *model.Load();
  const Json tools = *ParseJson(R"([{"function": {"name": "f", "parameters": {
      "$defs": {"P": {"type": "object"}, "L": {"$ref": "#/$defs/L"}},
      "properties": {"p": {"$ref": "#/$defs/P"}, "l": {"$ref": "#/$defs/L"}, "n": {"enum": [1, 2]},
                     "e": {"enum": ["a"]}, "s": {"type": "string"}}}}}])");
  const std::string start = "<tool_call>\n<function=f>\n<parameter=p>\n{\"x\":1}\n</parameter>";
  const std::string whole =
      start +
      "<parameter=l>3</parameter><parameter=n>2</parameter>"
      "<parameter=e> a</parameter><parameter=s>\n  4\n\n</parameter>\n</function>\n</tool_call>";
  EXPECT_EQ(Shown(model.Parse(format, whole, {.tools = &tools})),
            R"(||f{"p": {"x": 1}, "l": "3", "n": 2, "e": "a", "s": "  4\n"})");
  EXPECT_EQ(Shown(model.Parse(format, start + "<eos>")), R"(||f{"p": "{\"x\":1}"})");
  for (const auto& [text, cause] :
       {std::pair(start, "cut short"),
        {start + "<parameter=s>4</function></tool_call>", "not a whole argument"},
        {"<tool_call>f</tool_call>", "malformed"}}) {
    const Reply reply = model.Parse(format, text);
    EXPECT_EQ(Shown(reply), text + "|");
    EXPECT_THAT(reply.call_error, HasSubstr(cause));
  }
}

TEST(Calls, InXmlMayHoldTheirClosingMarkerButNotTheNextCall) {
  const ToyModel model({.chat_template = "<function=example_function_name>"});
  const std::string bad = "<tool_call><function=f><parameter=a>1</function></tool_call>";
  const std::string good =
      "<tool_call><function=g><parameter=a></tool_call></parameter></function></tool_call>";
  EXPECT_EQ(Shown(model.Parse(*model.Load(), bad + good)), bad + R"(||g{"a": "</tool_call>"})");
}

TEST(Calls, NoWordOfARandomReplyIsLostOrRepeated) {
  const std::vector<std::string> markers = {"<tool_call>", "</tool_call>",   "[TOOL_CALLS]",
                                            "[ARGS]",      "<|python_tag|>", "<|tool_call|>",
                                            "<think>",     "</think>"};
  std::vector<std::string> pieces = {"\n",
                                     " ",
                                     "{",
                                     "}",
                                     "[",
                                     "]",
                                     "\"",
                                     ";",
                                     "~",
                                     "<tool_",
                                     "call>",
                                     R"({"name": "f", "arguments": {"a": "#"}})",
                                     R"({"name": "f", "parameters": {}})",
                                     "{}",
                                     "f",
                                     "<function=f>",
                                     "<parameter=#>",
                                     "</parameter>",
                                     "</function>",
                                     "#",
                                     "#"};
  pieces.insert(pieces.end(), markers.begin(), markers.end());
  std::mt19937 random(0);
  int calls = 0;
  for (const reply::BuiltInFormat& family : reply::BuiltInFormats()) {
    if (family.traits.sign.empty()) continue;
    const ToyModel model({.special = markers, .chat_template = std::string(family.traits.sign)});
    const ReplyFormat format = *model.Load();
    ASSERT_EQ(format.name(), family.name);
    for (int trial = 0; trial < 1000; ++trial) {
      std::string text;
      for (int count = random() % 12; count > 0; --count) {
        text += absl::StrReplaceAll(pieces[random() % pieces.size()],
                                    {{"#", absl::StrCat("Z", count)}});
      }
      const Reply reply =
          model.Parse(format, text,
                      {.keeps_special_tokens = trial % 2 == 0, .splits_reasoning = trial % 3 != 0});
      ASSERT_EQ(std::ranges::count(Shown(reply), 'Z'), std::ranges::count(text, 'Z')) << text;
      calls += std::ssize(reply.tool_calls);
    }
  }
  EXPECT_GT(calls, 50);
}

}  // namespace
}  // namespace chorus
