// The flags that say what a job reads, asks of the model, and writes.
#include "absl/strings/str_replace.h"
#include "launch/options/duration.h"
#include "launch/options/flag_sets.h"
#include "tasks/prompts/chat_messages.h"
#include "tasks/prompts/prompt_template.h"
#include "tasks/scoring/settings.h"
#include "util/text_decoder.h"

namespace chorus {

using enum Effect;

namespace {

void DeclarePromptSource(FlagGroup group, PromptOptions& prompt) {
  group.Name("--messages-column", kShapesResults, "NAME", prompt.messages_column,
             "The column that holds chats");
  group.Name("--prompt-column", kShapesResults, "NAME", prompt.prompt_column,
             "The column that holds text, which a chat model gets as a user message");
  group.Name("--prompt-template", kNamesContent, "FILE", prompt.prompt_template,
             "Jinja over the columns gives that text; or the template itself");
  group.Name("--messages-until-role", kShapesResults, "ROLE", prompt.until_role,
             "Keep a chat up to its last message of this role");
  group.FileOrText(
      "--user-turn", kShapesSettings,
      "Append a user message: Jinja over the columns, or a file that holds it",
      [&](const std::string& text) {
        prompt.user_turn = text;
        return std::string(
            PromptTemplate::Compile(text, /*time=*/std::nullopt, "--user-turn").status().message());
      });
  group.JsonFile("--tools", kShapesSettings,
                 "A JSON list of tools, for chats that have none; or the list itself",
                 [&](Json tools) {
                   const auto is_object = [](const Json& tool) { return tool.is_object(); };
                   if (!tools.is_array() || tools.empty() ||
                       !std::all_of(tools.begin(), tools.end(), is_object))
                     return "expected a list of one or more tools";
                   for (Json& tool : tools) NameParameters(tool);
                   prompt.tools = AsFunctions(std::move(tools));
                   return "";
                 });
  group.Bool("--continue-final-message", kShapesResults, prompt.continue_final_message,
             "Go on with a chat's last message");
  group.Bool("--chat,!--no-chat", kShapesResults, prompt.chat,
             "Wrap plain prompts as a user message");
}

bool TakesSamplingKey(Command command, std::string_view key) {
  if (command == Command::kServe) {
    // These decide a response's shape, which only its request may.
    return key != "n" && key != "return_log_probs" && key != "skip_prompt_log_probs" &&
           key != "top_n_logprobs";
  }
  if (!IsScoring(command)) return true;
  if (key == "top_n_logprobs") return command != Command::kDecide;
  if (command == Command::kScore) {
    return key == "return_log_probs" || key == "logprobs_mode" ||
           std::ranges::count(kDistributionKeys, key) > 0;
  }
  return command == Command::kLookahead && (key == "termination_id" || key == "ignore_eos");
}

void DeclareSpecialTokens(FlagGroup& group, ResponseOptions& response) {
  group.Bool("--keep-special-tokens", kShapesResults, response.keep_special_tokens,
             "Leave them in the response");
}

void DeclareReplyColumns(FlagGroup& group, ResponseOptions& response) {
  group.Bool("--parse-json,!--no-parse-json", kShapesSettings, response.parse_json,
             "Give a JSON answer's value a column; on with --json-schema or --json-object");
  group.Bool("--parse-tool-calls,!--no-parse-tool-calls", kShapesSettings,
             response.parse_tool_calls,
             "Give tool calls a column; on with --tools or --tool-choice");
  group.Bool("--return-messages", kShapesResults, response.messages,
             "Write the chat with the reply appended");
}

}  // namespace

void DeclareChatTemplate(FlagGroup group, Options& options) {
  PromptOptions& prompt = options.prompt;
  group.Value("--system", kShapesResults, "TEXT",
              "A system message for chats that have none; implies --chat",
              [&](const std::string& text) {
                prompt.system = text;
                return FindInvalidUtf8(text) == std::string::npos ? "" : "expected UTF-8";
              });
  group.Name("--chat-template", kNamesContent, "FILE", options.model.chat_template,
             "Another Jinja template");
  group.Object("--chat-template-kwargs", kShapesResults, prompt.template_arguments,
               "Variables for the template");

  group.Bool("--add-special-tokens,!--no-add-special-tokens", kShapesResults,
             prompt.add_special_tokens,
             "A plain prompt gets its tokenizer's BOS (default); if given, also any EOS");
}

void DeclareInput(FlagGroup group, Options& options) {
  InputOptions& input = options.input;
  PromptOptions& prompt = options.prompt;
  group.Value("--prompt", kNamesContent, "TEXT", "A prompt; may be repeated",
              [&](const std::string& text) {
                input.prompts.push_back(text);
                return "";
              });
  group.Name("--input,--prompt-file", kNamesContent, "FILE", input.path, "Same as INPUT");
  group.Name("--subset", kNamesContent, "NAME", input.subset,
             "Of a dataset folder or a Hub dataset");
  group.Name("--split", kNamesContent, "NAME", input.split, "Of such a dataset; train by default");
  group.Choice("--input-format", kNamesContent, input.format,
               {{"text", FileFormat::kText},
                {"json", FileFormat::kJson},
                {"jsonl", FileFormat::kJson},
                {"csv", FileFormat::kCsv},
                {"tsv", FileFormat::kTsv}},
               "text, json, csv or tsv, where a name doesn't say, as for a pipe");
  group.Value("--encoding", kNamesContent, "NAME",
              "Of text with no byte-order mark, such as cp1252; else UTF-8",
              [&](const std::string& name) {
                input.encoding = name == "latin-1" ? "latin1" : name;  // as Python spells it
                return TextDecoder::Knows(input.encoding)
                           ? ""
                           : "expected one of iconv's names, such as cp1252, shift_jis or utf-16le";
              });
  group.Count("--max-samples,--prompt-file-num-truncate", kMayChange, input.max_rows, 1, INT64_MAX,
              "Read only this many rows");
  if (options.command == Command::kDecide) {
    group.Name("--state-column,--prompt-column,--messages-column", kShapesSettings, "NAME",
               prompt.prompt_column, "The column that the questions are about; state by default");
  } else {
    DeclarePromptSource(group, prompt);
  }
  DeclareChatTemplate(group, options);
  if (options.command == Command::kTokenize) return;
  group.Bool("--skip-long-prompts,!--no-skip-long-prompts", kMayChange, options.skip_long_prompts,
             "Skip a prompt that fills the context (default), or fail the job");
}

void DeclareSampling(FlagGroup group, Options& options, Json& sampling) {
  for (const SamplingKey& key : SamplingKeys()) {
    if (!TakesSamplingKey(options.command, key.name)) continue;
    const std::string flag = "--" + absl::StrReplaceAll(key.name, {{"_", "-"}});
    const auto set = [&options, &sampling, &key](Json value) {
      Json& stored = sampling[key.name] = std::move(value);
      return std::string(key.set(stored, options.sampling).message());
    };
    if (key.kind == SettingKind::kSwitch) {
      const bool on_by_default = key.name == "parallel_tool_calls";
      group.Switch(on_by_default ? absl::StrCat(flag, ",!--no-", flag.substr(2)) : flag,
                   kShapesSettings, key.help, [set, flag](bool on) {
                     if (const std::string problem = set(on); !problem.empty())
                       throw CLI::ValidationError(absl::StrCat(flag, ": ", problem));
                   });
      continue;
    }
    if (key.kind == SettingKind::kObject) {
      group.Value(flag, kShapesSettings, "JSON", key.help, set);
      continue;
    }
    if (key.kind == SettingKind::kFile) {
      group.FileOrText(flag, kShapesSettings, key.help, set);
      continue;
    }
    std::string_view help = key.help;
    if (options.command == Command::kServe && key.name == "seed")
      help = "Makes requests without a seed repeatable; else they differ at each start";
    if (options.command == Command::kServe && key.name == "max_new_tokens")
      help = "Else 16 for a completion, 128 for /generate and 4096 for a chat";
    const bool numeric = key.kind == SettingKind::kNumber || key.kind == SettingKind::kNumbers;
    const bool list = key.kind == SettingKind::kNumbers || key.kind == SettingKind::kWords;
    const std::string type = absl::StrCat(numeric ? "N" : "WORD", list ? kListMark : "");
    group.Value(flag, kShapesSettings, type, help,
                [set, numeric, list, &sampling, &key](const std::string& text) {
                  Json value = numeric ? NumberOrText(text) : Json(text);
                  if (!list) return set(std::move(value));
                  Json values = sampling.value(key.name, Json::array());
                  values.push_back(std::move(value));
                  return set(std::move(values));
                });
    if (key.name == "logprobs_mode") group.Offer(flag, kLogprobsModeNames);
  }
  if (!IsScoring(options.command) && options.command != Command::kServe) {
    group.Name("--sampling-column", kShapesResults, "NAME", options.sampling.column,
               "The column of a row's own settings; sampling, unless the row is a job's output");
  }
  if (IsScoring(options.command) && options.command != Command::kScore) return;
  group.Bool("--generation-config,!--no-generation-config", kShapesSettings,
             options.model.generation_config,
             "Chats follow the model's generation_config.json (default)");
}

void DeclareScore(FlagGroup group, Options& options) {
  ScoringOptions& scoring = options.scoring;
  group.Name("--continuation-column", kShapesResults, "NAME", scoring.continuation_column,
             "The text, ids or messages to score; response_meta for a generate job's own");
  group.Name("--choices-column", kShapesResults, "NAME", scoring.choices_column,
             "A list of texts to score; choices by default");
  group.Bool("--per-token", kShapesResults, scoring.per_token,
             "Write each token's span, loss and alternatives");
  group.Name("--html", kShapesSettings, "FILE", options.html_path,
             "Also write a page that shades each token by its loss");
}

void DeclareLookahead(FlagGroup group, ScoringOptions& scoring) {
  group.Count("--branches", kShapesResults, scoring.branches, 1, kMaxAlternatives,
              "How many of the likeliest next tokens to follow; 5 by default");
  group.Count("--depth", kShapesResults, scoring.depth, 1, kMaxTokens,
              "The tokens in each branch; 2 by default");
}

void DeclareQuestions(FlagGroup group, ScoringOptions& scoring) {
  group.Name("--questions", kShapesResults, "FILE", scoring.questions_path,
             "JSON with the questions for rows that have none");
}

void DeclareScoring(FlagGroup group, Options& options) {
  if (options.command == Command::kScore) return DeclareScore(group, options);
  if (options.command == Command::kLookahead) return DeclareLookahead(group, options.scoring);
  DeclareQuestions(group, options.scoring);
  group.Name("--prompt-template", kNamesContent, "FILE", options.scoring.wording_path,
             "Jinja that words each question");
}

void DeclareReplies(FlagGroup group, ResponseOptions& response) {
  DeclareSpecialTokens(group, response);
  group.Bool("--trim", kShapesResults, response.trim, "Strip the white space around a response");
  group.Bool("--split-reasoning", kShapesResults, response.split_reasoning,
             "Return the thinking apart from the answer");
  group.Bool("--return-routed-experts", kShapesResults, response.routed_experts,
             "Return the experts that each token went to; for a request, only if it asks");
  group.JsonFile("--response-template", kShapesSettings,
                 "How to parse a reply, in transformers' format; else the model's own",
                 [&](Json value) {
                   response.response_template = std::move(value);
                   return response.response_template.is_object() ? "" : "expected a JSON object";
                 });
}

void DeclareOutput(FlagGroup group, Options& options) {
  OutputOptions& output = options.output;
  group.Name("--output", kThisRunOnly, "FILE", output.path, "Same as OUTPUT");
  group.Bool("--overwrite", kThisRunOnly, output.overwrite,
             "Start again, replacing an existing OUTPUT");
  group.Count("--max-errors", kMayChange, output.max_errors, 0, INT64_MAX,
              "Error rows that still give exit code 0");
  if (options.command == Command::kTokenize) return;
  group.Name("--output-column", kShapesResults, "NAME", output.column,
             output.column + " by default");
  group.Bool("--return-token-ids", kShapesResults, options.response.token_ids,
             "Write the prompt's and the response's ids");
  group.Bool("--return-timings", kShapesResults, output.timings, "Write each row's seconds");
  if (options.command == Command::kLookahead) DeclareSpecialTokens(group, options.response);
  if (!IsScoring(options.command)) {
    DeclareReplies(group, options.response);
    DeclareReplyColumns(group, options.response);
  }
  group.Name("--push-to-hub", kThisRunOnly, "REPO", output.push_to_hub,
             "Upload the finished dataset folder");
  group.Bool("--private,!--public", kThisRunOnly, output.private_repo,
             "Who may see a repository that this makes; private by default");
  group.Bool("--retry-errors", kThisRunOnly, output.retry_errors, "Run the job's error rows again");
  group.Value("--time-limit", kThisRunOnly, "DURATION",
              "Stop after this long, to be resumed: 90s, 1h30m, 3:55:00",
              [&](const std::string& text) {
                options.time_limit = ParseDuration(text);
                return options.time_limit ? "" : "expected a time such as 90s, 1h30m or 3:55:00";
              });
  group.Name("--trace", kThisRunOnly, "FILE", options.trace.path,
             "Write a timeline of each rank's steps, ops and collectives, for Perfetto");
  group.Count("--trace-limit", kThisRunOnly, options.trace.limit, 100, 1 << 30,
              "The spans that each rank keeps; else its share of a million");
}

}  // namespace chorus
