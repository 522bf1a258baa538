#include "launch/options/command_line.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "data/file_names.h"
#include "launch/options/completion.h"
#include "launch/options/config_flags.h"
#include "launch/options/flag_lookup.h"
#include "launch/options/flags.h"
#include "launch/options/settle.h"
#include "util/file.h"
#include "util/status.h"
#include "util/suggestion.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Options for a command line that only prints a text, such as --help or --version.
Options Answer(std::string text) {
  Options options;
  options.help = std::move(text);
  return options;
}

std::string Overview() {
  std::string text =
      "chorus runs a language model over a file of prompts, alone or under mpirun.\n\n"
      "Usage: chorus COMMAND [INPUT [OUTPUT]] [FLAGS]\n\n";
  const auto list = [&](std::string_view name, std::string_view summary) {
    absl::StrAppendFormat(&text, "  %-10s  %s\n", name, summary);
  };
  for (const std::string_view name : kCommandNames) list(name, SummaryOf(CommandNamed(name)));
  list(kCompletionCommand, kCompletionSummary);
  return text + R"(
Try:  chorus generate --model HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt "Hello"
More: chorus COMMAND --help, chorus --version
)";
}

constexpr const char* kAboutPaths =
    "INPUT is a file of prompts, JSON, CSV, Parquet or Arrow, a folder or glob of\n"
    "them, or a Hub dataset. OUTPUT is .jsonl, .parquet, .csv or a dataset folder.\n"
    "Either may be -. "
    "In a flag's name, _ and - are the same.";
constexpr const char* kAboutConvert =
    "Writes --model as a Megatron torch_dist checkpoint, or --megatron-model-path as a\n"
    "Hugging Face model. The output has the config and the tokenizer too.";
constexpr const char* kAboutStatus =
    "Shows the progress of the job that writes OUTPUT.\n"
    "Exits with the job's own code, and with 75 if the job is running or can go on.";
constexpr const char* kAboutPlan =
    "Reads the model's config, and lists the layouts that fit. It takes the flags of\n"
    "generate too, and prints the command to run. --tp, --pp, --ep and --etp fix a size.";
constexpr const char* kAboutServe =
    "Answers OpenAI's API over HTTP, alone or under mpirun, until it gets SIGTERM.\n"
    "A trainer can pause it, borrow its memory, and give it new weights.";
constexpr const char* kAboutDoctor =
    "Describes this machine, and checks each GPU's results against the CPU's.\n"
    "Under mpirun, each rank checks its own GPU, and then the collectives.\n"
    "With --bench, it times each op instead.";

// Left out of the command that chorus plan prints: it adds paths and sizes itself, and no secrets.
constexpr auto kFlagsNotPassedOn = std::to_array<std::string_view>(
    {"--input", "--output", "--tp", "--pp", "--ep", "--etp", "--hf-token"});

// The recorded command of a job has these in other forms: as INPUT, as the resolved commit, and as
// --per-token.
constexpr auto kFlagsSpeltAnew =
    std::to_array<std::string_view>({"--input", "--revision", "--html"});

// Negative numbers, "-" and rules such as "---" are values.
bool LooksLikeFlag(std::string_view word) {
  const size_t dashes = word.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) && absl::ascii_isalpha(word[dashes]) &&
         word.substr(0, word.find('=')).find(' ') == std::string_view::npos;
}

std::string CanonicalName(const std::string& typed, std::vector<std::string>& notices) {
  if (typed == "--max_tokens") {
    notices.emplace_back(
        "--max_tokens is Megatron's token budget of a step; its clearer name is "
        "--max-batch-tokens");
    return "--max-batch-tokens";
  }
  if (typed == "--max-tokens") {
    notices.emplace_back(
        "--max-tokens is the number of new tokens; its clearer name is --max-new-tokens");
    return "--max-new-tokens";
  }
  return absl::StrReplaceAll(typed, {{"_", "-"}});
}

struct SortedWords {
  std::vector<std::string> flags;  // canonical names, each with at most one value after it
  std::vector<std::string> paths;
  std::vector<std::pair<std::string, std::string>> list_tails;  // each list's extra values
  std::set<const CLI::Option*> given;
};

absl::StatusOr<SortedWords> SortWords(std::span<const std::string> words, const CLI::App& app,
                                      std::vector<std::string>& notices) {
  SortedWords sorted;
  for (auto next = words.begin(); next != words.end();) {
    const std::string& word = *next++;
    if (word == "--") {
      sorted.paths.insert(sorted.paths.end(), next, words.end());
      break;
    }
    if (!LooksLikeFlag(word)) {
      sorted.paths.push_back(word);
      continue;
    }
    const size_t equals = word.find('=');
    const std::string name = CanonicalName(word.substr(0, equals), notices);
    const CLI::Option* option = FindFlag(app, name);
    if (option == nullptr) return RefuseFlag(name, app);
    sorted.given.insert(option);
    sorted.flags.push_back(name);
    if (IsSwitch(*option)) {
      if (equals != std::string::npos) return Invalid(name, " takes no value");
    } else if (equals != std::string::npos) {
      sorted.flags.push_back(kValueGuard + word.substr(equals + 1));
    } else if (next == words.end() || (LooksLikeFlag(*next) && next->starts_with("--"))) {
      return Invalid(name, " needs a value; write ", name, "=VALUE if it starts with --");
    } else {
      sorted.flags.push_back(kValueGuard + *next++);
      const bool list = option->get_type_name().ends_with(kListMark);
      for (; list && next != words.end() && *next != "--" && !LooksLikeFlag(*next); ++next) {
        sorted.flags.insert(sorted.flags.end(), {name, kValueGuard + *next});
        sorted.list_tails.emplace_back(name, *next);
      }
    }
  }
  return sorted;
}

// A list runs up to the next flag, so paths that follow it would vanish into it.
absl::Status RefuseSwallowedPaths(const SortedWords& words) {
  for (const auto& [flag, word] : words.list_tails) {
    const bool is_file = PathExists(word) && !IsDirectory(word);
    if (words.paths.size() < 2 && (word == "-" || FormatByName(word) >= FileFormat::kJson ||
                                   (is_file && words.paths.empty()))) {
      return Invalid(flag, " has swallowed ", word,
                     ", which looks like INPUT or OUTPUT; put paths ", "before it, or write ", flag,
                     "=", word, " if that was meant");
    }
  }
  return absl::OkStatus();
}

// Positional paths fill whichever of INPUT and OUTPUT no flag has given.
absl::Status AssignPaths(std::span<const std::string> paths, Options& options) {
  for (const std::string& path : paths) {
    if (path.empty()) return Invalid("INPUT or OUTPUT is an empty string");
    if (!options.output.path.empty() && !options.input.path.empty()) {
      return Invalid(
          "there are more paths than INPUT and OUTPUT; put quotes around a value that has spaces");
    }
    (options.input.path.empty() ? options.input.path : options.output.path) = path;
  }
  return absl::OkStatus();
}

absl::Status Parse(CLI::App& app, std::vector<std::string> words) {
  std::ranges::reverse(words);  // CLI11 reads from the back
  // A --no-X that CLI11 doesn't know cancels earlier uses of X, a switch that is off by default.
  std::set<std::string> taken_back;
  std::erase_if(words, [&](const std::string& word) {
    if (word.starts_with("--") && app.get_option_no_throw(word) == nullptr) {
      taken_back.insert({word, OppositeOf(word)});
    }
    return taken_back.contains(word);
  });
  try {
    app.parse(words);
  } catch (const CLI::Error& error) {
    return Invalid(error.what());
  }
  return absl::OkStatus();
}

// Runs after the command line is parsed, and doesn't override its flags or paths.
absl::Status ApplyConfigFiles(CLI::App& app, std::set<const CLI::Option*> given, Options& options,
                              std::vector<std::string>& applied) {
  if (options.config_paths.empty()) return absl::OkStatus();
  if (!options.input.path.empty()) given.insert(app.get_option_no_throw("--input"));
  if (!options.output.path.empty()) given.insert(app.get_option_no_throw("--output"));
  CLI::App all_jobs;
  Options unused;
  Json unused_sampling;
  DeclareFlagsOfAllJobs(all_jobs, unused, unused_sampling);
  const CLI::App* related = options.command == Command::kConvert ? nullptr : &all_jobs;
  ASSIGN_OR_RETURN(
      const std::vector<ConfigFlag> flags,
      ReadConfigFlags(options.config_paths, {app, related, std::move(given)}, options.notices));
  for (const ConfigFlag& flag : flags) {
    RETURN_IF_ERROR(Annotate(Parse(app, flag.words), flag.place));
    applied.insert(applied.end(), flag.words.begin(), flag.words.end());
    for (const std::string& word : flag.words)
      absl::StrAppend(&options.flags_from_files, word, "\n");
  }
  return absl::OkStatus();
}

// Turns parsed flags back into words, for the command shown by a plan or a dataset card.
std::vector<std::string> FlagsAsWords(std::span<const std::string> flags, const CLI::App& app,
                                      absl::FunctionRef<bool(const CLI::Option&)> left_out) {
  std::vector<std::string> words;
  for (auto next = flags.begin(); next != flags.end(); ++next) {
    const std::string& name = *next;
    const CLI::Option& option = *FindFlag(app, name);
    const std::string value = IsSwitch(option) ? "" : (++next)->substr(1);
    if (left_out(option)) continue;
    if (IsSwitch(option)) {
      words.push_back(name);
    } else if (value.starts_with('-') || option.get_type_name().ends_with(kListMark)) {
      words.push_back(absl::StrCat(name, "=", value));
    } else {
      words.insert(words.end(), {name, value});
    }
  }
  return words;
}

absl::Status SettleStatus(std::span<const std::string> paths, Options& options) {
  if (paths.size() != 1 || paths[0].empty() || paths[0] == "-") {
    return Invalid("chorus status takes one path: the OUTPUT file of a job");
  }
  options.status.output = paths[0];
  return absl::OkStatus();
}

absl::Status ParseFlags(std::span<const std::string> words, const std::string& command,
                        Options& options) {
  const bool converts = options.command == Command::kConvert;
  const bool serves = options.command == Command::kServe;
  const bool takes_paths = TakesPaths(options.command);
  CLI::App app(options.command == Command::kPlan ? kAboutPlan
               : takes_paths                     ? kAboutPaths
               : converts                        ? kAboutConvert
               : serves                          ? kAboutServe
                                                 : kAboutDoctor,
               "chorus " + command);
  app.usage(
      absl::StrCat("Usage: chorus ", command, takes_paths ? " [INPUT [OUTPUT]]" : "", " [FLAGS]"));
  if (options.command == Command::kStatus) {
    app.description(kAboutStatus)->usage("Usage: chorus status OUTPUT [FLAGS]");
  }
  app.get_formatter()->column_width(38);
  Json sampling = Json::object();
  if (IsScoring(options.command))
    options.output.column = options.command == Command::kDecide ? "answers" : command;
  DeclareFlags(app, options, sampling);

  ASSIGN_OR_RETURN(SortedWords sorted, SortWords(words, app, options.notices));
  if (sorted.given.contains(app.get_help_ptr())) {
    options = Answer(absl::StrReplaceAll(app.help(), {{"{false}", ""}}));  // CLI11's --no- marker
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(RefuseSwallowedPaths(sorted));
  RETURN_IF_ERROR(Parse(app, sorted.flags));
  if (options.command == Command::kStatus) return SettleStatus(sorted.paths, options);
  if (!takes_paths && !sorted.paths.empty()) {
    return Invalid(app.get_name(), " takes no paths, and got ", Abbreviate(sorted.paths[0], 80),
                   serves ? "; name the model with --model" : "");
  }
  if (options.command == Command::kDoctor && !options.bench.enabled) {
    for (const CLI::Option* flag : app.get_options()) {
      if (sorted.given.contains(flag) && flag->get_group() == kBenchGroup &&
          flag->get_name() != "--bench") {
        return Invalid(flag->get_name(), " needs --bench");
      }
    }
  }
  RETURN_IF_ERROR(AssignPaths(sorted.paths, options));
  std::vector<std::string> all_flags;
  RETURN_IF_ERROR(ApplyConfigFiles(app, sorted.given, options, all_flags));
  if (converts) return SettleConvert(options);
  options.plan.job_flags = FlagsAsWords(sorted.flags, app, [](const CLI::Option& flag) {
    return flag.get_group() == kPlanGroup ||
           std::ranges::count(kFlagsNotPassedOn, flag.get_name()) > 0;
  });
  all_flags.insert(all_flags.end(), sorted.flags.begin(), sorted.flags.end());
  options.flags.to_repeat = FlagsAsWords(all_flags, app, [&](const CLI::Option& flag) {
    return options.flags.declared.at(flag.get_name()).effect == Effect::kThisRunOnly ||
           std::ranges::count(kFlagsSpeltAnew, flag.get_name()) > 0;
  });
  return SettleRun(sampling, options);
}

}  // namespace

absl::StatusOr<Options> ParseCommandLine(std::span<const std::string> arguments) {
  std::vector<std::string> commands(kCommandNames.begin(), kCommandNames.end());
  commands.emplace_back(kCompletionCommand);
  if (arguments.empty())
    return Invalid("give a command: ", absl::StrJoin(commands, ", "), "; see chorus --help");
  const std::string& command = arguments[0];
  if (command == "--help" || command == "-h" || command == "help") return Answer(Overview());
  if (command == "--version") return Answer("chorus " CHORUS_VERSION "\n");
  if (command == kCompletionCommand) {
    ASSIGN_OR_RETURN(std::string script,
                     CompletionScript(arguments.size() == 2 ? arguments[1] : ""));
    return Answer(std::move(script));
  }

  Options options;
  options.command = CommandNamed(command);
  options.kind = TaskKindOf(options.command);
  if (options.command == Command::kNone) {
    if (LooksLikeFlag(command)) return Invalid("the command comes first: chorus generate [FLAGS]");
    return Invalid("there is no command ", Abbreviate(command, 80), ", only ",
                   absl::StrJoin(commands, ", "), Suggest(command, commands));
  }
  RETURN_IF_ERROR(ParseFlags(arguments.subspan(1), command, options));
  return options;
}

}  // namespace chorus
