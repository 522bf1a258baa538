#include "launch/options/completion.h"

#include <array>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "launch/options/flag_group.h"
#include "launch/options/flag_lookup.h"
#include "launch/options/flags.h"
#include "util/shell_words.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr auto kShells = std::to_array<std::string_view>({"bash", "zsh", "fish"});

// What may be offered for a flag's value, or for a command's other words.
struct Operand {
  enum Kind { kNone, kAnyText, kFile, kFolder, kChoice };

  Kind kind = kNone;
  std::vector<std::string> choices;
};

struct FlagSyntax {
  std::string name;
  std::string help;
  Operand value;
};

struct CommandSyntax {
  std::string name;
  std::string summary;
  Operand words;
  std::vector<FlagSyntax> flags;
};

Operand OperandOf(const CLI::Option& option) {
  if (IsSwitch(option)) return {};
  const std::string type = option.get_type_name();
  if (type == "FILE" || type == "PATH") return {Operand::kFile};
  if (type == "DIR") return {Operand::kFolder};
  if (!type.starts_with(kChoiceMark)) return {Operand::kAnyText};
  return {Operand::kChoice, absl::StrSplit(type, kChoiceMark, absl::SkipEmpty())};
}

CommandSyntax SyntaxOf(Command command) {
  CLI::App app;
  Options options;
  options.command = command;
  Json sampling;
  DeclareFlags(app, options, sampling);
  CommandSyntax syntax{std::string(NameOf(command)),
                       std::string(SummaryOf(command)),
                       {TakesPaths(command) ? Operand::kFile : Operand::kNone}};
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames())
      syntax.flags.push_back({"--" + name, option->get_description(), OperandOf(*option)});
  }
  return syntax;
}

std::vector<CommandSyntax> AllCommands() {
  std::vector<CommandSyntax> commands;
  commands.reserve(kCommandNames.size() + 1);
  for (const std::string_view name : kCommandNames)
    commands.push_back(SyntaxOf(CommandNamed(name)));
  commands.push_back({std::string(kCompletionCommand),
                      std::string(kCompletionSummary),
                      {Operand::kChoice, {kShells.begin(), kShells.end()}}});
  return commands;
}

// Shells evaluate the list again after removing its quotes, so "|" needs an escape.
std::string EscapedChoices(const Operand& operand) {
  return absl::StrReplaceAll(absl::StrJoin(operand.choices, " "), {{"|", "\\|"}});
}

constexpr std::string_view kBashStart =
    R"bash(# bash completion for chorus, from: chorus completion bash

_chorus_offer() {
  local word words
  read -ra words <<<"$1"
  for word in "${words[@]}"; do
    [[ $word != "$current"* ]] || COMPREPLY+=("$word")
  done
}

_chorus() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  COMPREPLY=()
  # bash cuts --flag=VALUE into three words.
  if [[ $current == = ]]; then
    current=
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD - 2]}
  fi
  [[ $current != --* ]] || current=${current//_/-}
  if ((COMP_CWORD == 1)); then
)bash";

std::string BashAction(const Operand& operand) {
  if (operand.kind == Operand::kFile) return "compopt -o default";
  if (operand.kind == Operand::kFolder) return "compopt -o dirnames";
  if (operand.kind != Operand::kChoice) return ":";
  return "_chorus_offer " + QuoteForShell(EscapedChoices(operand));
}

std::string BashScript(std::span<const CommandSyntax> commands) {
  std::string names;
  std::string cases;
  for (const CommandSyntax& command : commands) {
    absl::StrAppend(&names, command.name, " ");
    std::vector<std::string> flags;
    for (const FlagSyntax& flag : command.flags) {
      flags.push_back(flag.name);
      if (flag.value.kind == Operand::kNone) continue;
      absl::StrAppend(&cases, "    '", command.name, " ", flag.name, " '*) ",
                      BashAction(flag.value), " ;;\n");
    }
    absl::StrAppend(&cases, "    '", command.name, " '*' -') _chorus_offer '",
                    absl::StrJoin(flags, " "), "' ;;\n", "    '", command.name, " '*) ",
                    BashAction(command.words), " ;;\n");
  }
  return absl::StrCat(kBashStart, "    _chorus_offer '", names, "--help --version'\n",
                      "    return\n  fi\n",
                      R"(  case "${COMP_WORDS[1]} ${previous//_/-} ${current:0:1}" in)", "\n",
                      cases, "  esac\n}\n\ncomplete -F _chorus chorus\n");
}

// The ":message:action" part of a spec for zsh's _arguments.
std::string ZshAction(const Operand& operand) {
  if (operand.kind == Operand::kFile) return ":file:_files";
  if (operand.kind == Operand::kFolder) return ":folder:_files -/";
  if (operand.kind == Operand::kChoice) return ":value:(" + EscapedChoices(operand) + ")";
  return operand.kind == Operand::kAnyText ? ":value: " : "";
}

constexpr std::string_view kZshEnd = R"zsh(  esac
}

# As a file on fpath this is the function's first call. Otherwise it is being sourced.
if [[ $funcstack[1] == _chorus ]]; then
  _chorus "$@"
else
  compdef _chorus chorus
fi
)zsh";

std::string ZshScript(std::span<const CommandSyntax> commands) {
  std::string names;
  std::string cases;
  for (const CommandSyntax& command : commands) {
    absl::StrAppend(&names, "      ", QuoteForShell(command.name + ":" + command.summary), "\n");
    absl::StrAppend(&cases, "    ", command.name, ")\n      _arguments -S");
    for (const FlagSyntax& flag : command.flags) {
      const std::string help = absl::StrReplaceAll(flag.help, {{"[", "\\["}, {"]", "\\]"}});
      const char* equals = flag.value.kind == Operand::kNone ? "" : "=";
      absl::StrAppend(&cases, " \\\n        ",
                      QuoteForShell(absl::StrCat("*", flag.name, equals, "[", help, "]",
                                                 ZshAction(flag.value))));
    }
    if (command.words.kind != Operand::kNone)
      absl::StrAppend(&cases, " \\\n        ", QuoteForShell("*" + ZshAction(command.words)));
    cases += "\n      ;;\n";
  }
  return absl::StrCat(
      "#compdef chorus\n# zsh completion for chorus, from: chorus completion zsh\n\n",
      "_chorus() {\n  if ((CURRENT == 2)); then\n    local -a first_words=(\n", names,
      "      '--help:List the commands'\n      '--version:Print the version'\n    )\n",
      "    _describe command first_words\n    return\n  fi\n",
      "  shift words\n  ((CURRENT--))\n  case $words[1] in\n", cases, kZshEnd);
}

std::string QuoteForFish(std::string_view text) {
  return "'" + absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"'", "\\'"}}) + "'";
}

std::string FishAction(const Operand& operand) {
  if (operand.kind == Operand::kFile) return " -F";
  if (operand.kind == Operand::kFolder) return " -f -a '(__fish_complete_directories)'";
  if (operand.kind != Operand::kChoice) return " -f";
  return " -f -a " + QuoteForFish(EscapedChoices(operand));
}

constexpr std::string_view kFishStart =
    R"fish(# fish completion for chorus, from: chorus completion fish

# Whether the command is the argument, or with none, whether it is still to come.
function __chorus_runs
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"
end

complete -c chorus -e
complete -c chorus -n __chorus_runs -f -l help -d 'List the commands'
complete -c chorus -n __chorus_runs -f -l version -d 'Print the version'
)fish";

std::string FishScript(std::span<const CommandSyntax> commands) {
  std::string script(kFishStart);
  for (const CommandSyntax& command : commands) {
    absl::StrAppend(&script, "\ncomplete -c chorus -n __chorus_runs -f -a ", command.name, " -d ",
                    QuoteForFish(command.summary), "\n");
    const std::string start = "complete -c chorus -n '__chorus_runs " + command.name + "'";
    // fish offers files by default, and forcing that with -F would also affect every flag's value.
    if (command.words.kind != Operand::kFile)
      absl::StrAppend(&script, start, FishAction(command.words), "\n");
    for (const FlagSyntax& flag : command.flags) {
      absl::StrAppend(&script, start, " -l ", flag.name.substr(2),
                      flag.value.kind == Operand::kNone ? "" : " -r" + FishAction(flag.value),
                      " -d ", QuoteForFish(flag.help), "\n");
    }
  }
  return script;
}

}  // namespace

absl::StatusOr<std::string> CompletionScript(std::string_view shell) {
  if (shell == "bash") return BashScript(AllCommands());
  if (shell == "zsh") return ZshScript(AllCommands());
  if (shell == "fish") return FishScript(AllCommands());
  return Invalid("chorus completion takes one of ", absl::StrJoin(kShells, ", "));
}

}  // namespace chorus
