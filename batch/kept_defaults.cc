#include "batch/kept_defaults.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tasks/generate/row_settings.h"

namespace chorus {
namespace {

// Drops the model's generation settings that release 0.1.0 ignored. `chat` has those that it used.
void DropLaterSuggestions(const Json& chat, ModelConfig& model, Console& console) {
  std::vector<std::string> dropped;
  const auto drop_unless = [&](bool was_used, const char* name, auto& suggestion) {
    using Suggestion = std::remove_reference_t<decltype(suggestion)>;
    if (was_used || suggestion == Suggestion()) return;
    suggestion = {};
    dropped.push_back(name);
  };
  const auto drop_if_absent = [&](const char* name, auto& suggestion) {
    drop_unless(chat.contains(name), name, suggestion);
  };
  SuggestedSampling& suggested = model.sampling;
  if (suggested.repetition_penalty == 1) suggested.repetition_penalty.reset();
  drop_if_absent("repetition_penalty", suggested.repetition_penalty);
  drop_if_absent("no_repeat_ngram_size", suggested.no_repeat_ngram_size);
  drop_if_absent("min_new_tokens", suggested.min_new_tokens);
  drop_if_absent("min_length", suggested.min_length);
  drop_if_absent("max_length", suggested.max_length);
  drop_if_absent("suppress_tokens", suggested.suppress_tokens);
  drop_if_absent("begin_suppress_tokens", suggested.begin_suppress_tokens);
  drop_if_absent("turn_end_id", model.turn_end);
  drop_unless(!chat.value("stop_words", Json()).empty(), "stop_strings", suggested.stop_words);
  drop_unless(chat.value("max_new_tokens", Json()) != kChatLength, "max_new_tokens",
              suggested.max_new_tokens);
  suggested.refusal = absl::OkStatus();
  if (dropped.empty()) return;
  console.Notice(absl::StrCat("the job goes on as it began, without the model's ",
                              absl::StrJoin(dropped, ", ")));
}

}  // namespace

void KeepEarlierDefaults(const Json& earlier, JobOptions& options, ModelConfig& model,
                         Console& console) {
  const Json adds = earlier.value("add_special_tokens", Json());
  if (!options.prompt.add_special_tokens && adds.is_boolean()) {
    options.prompt.add_special_tokens = adds.get<bool>();
    const std::string& flag = options.flags.to_repeat.emplace_back(
        adds == true ? "--add-special-tokens" : "--no-add-special-tokens");
    console.Notice(absl::StrCat("the job keeps ", flag, ", with which it began"));
  }
  if (options.sampling.column.empty() && earlier.value("sampling_column", Json()) == "sampling") {
    options.sampling.column = "sampling";
    options.flags.to_repeat.insert(options.flags.to_repeat.end(),
                                   {"--sampling-column", "sampling"});
  }
  options.prompt.as_first_release = earlier.contains("as_first_release");
  // Later releases use all of generation_config.json, so for them a difference means it was edited.
  const Json* chat = FindMember(earlier, "chat_sampling");
  if (options.prompt.as_first_release && chat != nullptr && chat->is_object())
    DropLaterSuggestions(*chat, model, console);
}

}  // namespace chorus
