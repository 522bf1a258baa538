#include "data/output/openai_response.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "data/output/openai_choice.h"
#include "tasks/results.h"

namespace chorus {

std::string OpenAiUsage::ToJson() const {
  return absl::StrCat(R"({"prompt_tokens":)", prompt_tokens, R"(,"completion_tokens":)",
                      completion_tokens, R"(,"total_tokens":)", prompt_tokens + completion_tokens,
                      "}");
}

JsonObjectText StartOpenAiBody(const OpenAiForm& form, const OpenAiOrigin& origin,
                               std::span<const std::string> choices) {
  JsonObjectText body;
  body.AddText("id", absl::StrCat(form.chat ? "chatcmpl-" : "cmpl-", origin.id));
  body.AddText("object", !form.chat               ? "text_completion"
                         : form.options.streams() ? "chat.completion.chunk"
                                                  : "chat.completion");
  body.AddRaw("created", origin.created);
  body.AddText("model", origin.model);
  if (origin.weight_version) {
    body.AddText("system_fingerprint", *origin.weight_version);
    JsonObjectText metadata;  // where SGLang's clients look
    metadata.AddText("weight_version", *origin.weight_version);
    body.AddRaw("metadata", std::move(metadata).Close());
  }
  body.AddRaw("choices", absl::StrCat("[", absl::StrJoin(choices, ","), "]"));
  return body;
}

std::string MakeOpenAiBody(const OpenAiForm& form, const OpenAiOrigin& origin,
                           std::span<const wire::Result> results, int samples) {
  // A sample that was aborted before it started knows nothing of its prompt.
  const auto knows_prompt = [](std::span<const wire::Result> of_prompt) -> const wire::Result& {
    return *std::ranges::max_element(
        of_prompt, {}, [](const wire::Result& result) { return UsageOf(result).prompt_tokens; });
  };
  std::vector<std::string> choices;
  OpenAiUsage usage;
  for (int first = 0; first < std::ssize(results); first += samples) {
    const std::span<const wire::Result> of_prompt = results.subspan(first, samples);
    usage.prompt_tokens += UsageOf(knows_prompt(of_prompt)).prompt_tokens;
    for (const wire::Result& result : of_prompt) {
      choices.push_back(ChoiceWriter(form, first + result.sample()).Finish(result));
      usage.completion_tokens += UsageOf(result).generated_tokens;
    }
  }
  JsonObjectText body = StartOpenAiBody(form, origin, choices);
  body.AddRaw("usage", usage.ToJson());
  if (form.chat) {
    const wire::Result& result = knows_prompt(results);
    AddPromptMembers(form, result.prompt_ids(), result.generation().prompt_scores(), body);
  }
  return std::move(body).Close();
}

}  // namespace chorus
