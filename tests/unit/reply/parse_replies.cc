// Parses replies for tests/e2e/test_replies.py.
//
// Each input line is a JSON object: a model's "folder", perhaps a response "template", "tools", and
// "replies", each with its "prompt", its "text" or "tokens", and perhaps an "end_token". Each
// output line has the format's "name", its "grammar" for the tools, and the parsed "replies". With
// a template, each of those also has the "message" that transformers would give. A reply with
// "stream", which holds the switches of ReplyInput, is "streamed" too.
#include <iostream>
#include <string>

#include "tests/unit/reply/stream_check.h"
#include "text/reply/control_tokens.h"
#include "text/reply/regions.h"
#include "text/reply/reply_format.h"
#include "util/status.h"

namespace chorus {
namespace {

Json OrError(const absl::StatusOr<Json>& value) {
  return value.ok() ? *value : Json{{"error", value.status().message()}};
}

Json Describe(const Reply& reply) {
  Json calls = Json::array();
  for (const auto& [name, arguments, id] : reply.tool_calls)
    calls.push_back({{"name", name}, {"arguments", arguments}, {"id", id}});
  return {{"answer", reply.answer},
          {"reasoning", reply.reasoning},
          {"tool_calls", calls},
          {"call_error", reply.call_error}};
}

Json Stream(const ReplyFormat& format, const Tokenizer& tokenizer, ReplyInput input,
            const Json& switches) {
  input.splits_reasoning = switches.value("splits_reasoning", true);
  input.parses_calls = switches.value("parses_calls", true);
  const auto [answer, reasoning, problem] = StreamAndCompare(format, tokenizer, input);
  return {{"answer", answer}, {"reasoning", reasoning}, {"problem", problem}};
}

absl::StatusOr<Json> GrammarOf(const ReplyFormat& format, const Json& tools) {
  std::vector<CallableTool> callable;
  for (const Json& tool : tools)
    callable.push_back({tool.at("function").at("name"), tool.at("function").at("parameters")});
  return format.CallGrammar(callable, /*several=*/true);
}

absl::StatusOr<Json> Run(const Json& job) {
  const std::filesystem::path folder = job.at("folder").get<std::string>();
  const Json given = job.value("template", Json());
  const Json tools = job.value("tools", Json::array());
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(folder / "tokenizer.json"));
  ASSIGN_OR_RETURN(const SpecialTokens named, LoadSpecialTokens(folder));
  ASSIGN_OR_RETURN(const auto loaded, ChatTemplate::Load(folder, "", named));
  const ChatTemplate* chat_template = loaded ? &*loaded : nullptr;
  ASSIGN_OR_RETURN(const auto format, ReplyFormat::Load(given, folder, chat_template, *tokenizer));
  const auto whole_template = reply::ResponseTemplate::Create(given);
  const reply::ControlTokens controls(*tokenizer, chat_template, nullptr);

  Json results = Json::array();
  for (const Json& request : job.value("replies", Json::array())) {
    const std::string prompt = request.value("prompt", "");
    const std::string prefix = format.PrefixOf(prompt, request.value("continued", false));
    const auto tokens = request.value("tokens", std::vector<TokenId>());
    const std::string text =
        request.value("text", tokenizer->Decode(tokens, /*skip_special_tokens=*/true));
    ReplyInput input{.tokens = tokens, .text = text, .prefix = prefix, .tools = &tools};
    if (const Json* end = FindMember(request, "end_token")) input.end_token = end->get<TokenId>();
    Json& result = results.emplace_back(Describe(format.Parse(input)));
    if (const Json* switches = FindMember(request, "stream"))
      result["streamed"] = Stream(format, *tokenizer, input, *switches);
    if (!whole_template.ok()) continue;
    const reply::MarkedText marked(controls, input,
                                   whole_template->AfterLastAnchor(prompt).value_or(prompt), 0,
                                   controls.Place(input));
    result["message"] = OrError(ParseMessage(*whole_template, marked.text(), &tools));
  }
  return Json{{"name", format.name()},
              {"grammar", OrError(GrammarOf(format, tools))},
              {"replies", std::move(results)}};
}

}  // namespace
}  // namespace chorus

int main() try {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    const chorus::Json result = chorus::OrError(chorus::Run(chorus::ParseJson(line).value()));
    std::cout << chorus::DumpJson(result) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
