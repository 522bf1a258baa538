// Renders chats for tests/e2e/test_chat_templates.py.
//
// Each input line is a JSON object: "folder" and "file" as ChatTemplate::Load takes them, or the
// "source" of a bare template, and the "requests" to render with it. Each output line is the list
// of the results: a string, or {"error": …, "unsupported": …}.
#include <iostream>
#include <string>

#include "text/chat/chat_template.h"
#include "text/chat/jinja/template.h"
#include "util/status.h"

namespace chorus {
namespace {

absl::StatusOr<std::string> RenderSource(const std::string& source, const Json& variables) {
  ASSIGN_OR_RETURN(const std::tm now, jinja::TemplateTime());
  ASSIGN_OR_RETURN(const auto compiled, jinja::Template::Compile("snippet", source, now));
  return compiled.Render(
      [&](std::string_view name) { return variables.contains(name) ? &variables[name] : nullptr; });
}

absl::StatusOr<ChatTemplate> Load(const Json& job) {
  const std::string folder = job.at("folder");
  ASSIGN_OR_RETURN(const SpecialTokens tokens, LoadSpecialTokens(folder));
  ASSIGN_OR_RETURN(auto loaded, ChatTemplate::Load(folder, job.value("file", ""), tokens));
  if (!loaded) return Invalid("no template");
  return *std::move(loaded);
}

Json Describe(const absl::StatusOr<std::string>& result) {
  if (result.ok()) return *result;
  return {{"error", result.status().message()},
          {"unsupported", absl::IsUnimplemented(result.status())}};
}

Json Run(const Json& job) {
  Json results = Json::array();
  if (job.contains("source")) {
    for (const Json& variables : job.at("requests")) {
      results.push_back(Describe(RenderSource(job.at("source"), variables)));
    }
    return results;
  }
  const absl::StatusOr<ChatTemplate> loaded = Load(job);
  for (const Json& request : job.at("requests")) {
    const ChatRequest chat = {&request.at("messages"), FindMember(request, "tools"),
                              FindMember(request, "arguments"), request.value("continue", false)};
    results.push_back(Describe(loaded.ok() ? loaded->Render(chat) : loaded.status()));
  }
  return results;
}

}  // namespace
}  // namespace chorus

int main() try {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << chorus::DumpJson(chorus::Run(chorus::ParseJson(line).value())) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
