#include "text/reply/python_regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "util/status.h"

namespace chorus::reply {
namespace {

constexpr size_t kMaxBacktrackBytes = size_t{64} << 20;
constexpr size_t kMaxLookaheads = 16;

template <typename T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string PcreErrorText(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

// Takes the characters that stand for themselves off the start of `pattern`.
std::string TakePlainText(std::string_view& pattern) {
  std::string text;
  while (!pattern.empty() && !absl::StrContains("^$.|?*+()[{", pattern[0])) {
    const bool escaped = pattern[0] == '\\';
    if (escaped && (pattern.size() < 2 || (absl::ascii_isalnum(pattern[1]) && pattern[1] != 'n')))
      break;
    text += escaped && pattern[1] == 'n' ? '\n' : pattern[escaped];
    pattern.remove_prefix(1 + escaped);
  }
  return text;
}

std::optional<std::string> LiteralOf(std::string_view pattern) {
  for (const std::string_view space : {"\\s*", "\\n?", "\n?"}) {
    absl::ConsumePrefix(&pattern, space);
    absl::ConsumeSuffix(&pattern, space);
  }
  std::string text = TakePlainText(pattern);
  return pattern.empty() && !text.empty() ? std::optional(std::move(text)) : std::nullopt;
}

// Takes "(?=.*?TEXT)" off the start of `pattern`, and returns TEXT.
std::optional<std::string> TakeLookahead(std::string_view& pattern) {
  std::string_view rest = pattern;
  if (!absl::ConsumePrefix(&rest, "(?=[\\s\\S]*") && !absl::ConsumePrefix(&rest, "(?=.*"))
    return std::nullopt;
  absl::ConsumePrefix(&rest, "?");
  std::string text = TakePlainText(rest);
  if (!absl::ConsumePrefix(&rest, ")") || rest.find_first_of("?*+{") == 0) return std::nullopt;
  pattern = rest;
  return text;
}

// Takes one escape off the start of `pattern`, and returns it as PCRE2 spells it.
std::string TakeEscape(std::string_view& pattern) {
  const size_t digits = pattern.starts_with("\\u") ? 4 : (pattern.starts_with("\\U") ? 8 : 0);
  const std::string_view escape = pattern.substr(0, 2 + digits);
  pattern.remove_prefix(escape.size());
  if (digits > 0) return absl::StrCat("\\x{", escape.substr(2), "}");
  if (escape == "\\v") return "\\x0b";
  return std::string(escape == "\\Z" ? "\\z" : escape);
}

// Besides translating, this rewrites two idioms of real templates that take quadratic time:
// - "(?=.*?TEXT)" would read to the end from every place. It becomes callout N, which compares the
//   place with that of the last TEXT, `lookaheads[N - 1]`.
// - A leading "\s*" would read a run of white space again from each of its characters.
std::string ToPcre(std::string_view pattern, std::vector<std::string>& lookaheads) {
  std::string result = pattern.starts_with("\\s*") ? R"((?:\G|(?<!\s)))" : "";
  // A flag such as (?i) changes what plain text matches.
  bool has_flags = false;
  for (const char flag : std::string_view("imsx-"))
    has_flags |= absl::StrContains(pattern, std::string("(?") + flag);
  size_t class_start = std::string::npos;  // in `result`, after "[" or "[^"
  while (!pattern.empty()) {
    if (pattern[0] == '\\') {
      result += TakeEscape(pattern);
      continue;
    }
    const bool in_class = class_start != std::string::npos;
    if (!in_class && !has_flags && lookaheads.size() < kMaxLookaheads) {
      if (std::optional<std::string> text = TakeLookahead(pattern)) {
        lookaheads.push_back(*std::move(text));
        absl::StrAppend(&result, "(?C", lookaheads.size(), ")");
        continue;
      }
    }
    if (!in_class && pattern[0] == '[') class_start = result.size() + 1 + pattern.starts_with("[^");
    if (in_class && pattern[0] == ']' && result.size() > class_start)
      class_start = std::string::npos;
    result += pattern[0];
    pattern.remove_prefix(1);
  }
  return result;
}

}  // namespace

absl::Status StepBudget::Exhausted() {
  return absl::ResourceExhaustedError(
      "the response template's patterns take too many steps on this text");
}

struct Regex::Program {
  Handle<pcre2_code> code{nullptr, pcre2_code_free};
  std::vector<std::pair<std::string, size_t>> groups;  // names and numbers
  std::string source;                                  // as PCRE2 got it
  std::vector<std::string> lookaheads;
  std::optional<std::string> literal;
  bool depends_on_offset = false;  // it has \G
};

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern) {
  auto program = std::make_shared<Program>();
  program->literal = LiteralOf(pattern);
  program->depends_on_offset = absl::StrContains(pattern, "\\G");
  const std::string& source = program->source = absl::StrCat(
      "(*LF)(*LIMIT_HEAP=", kMaxBacktrackBytes >> 10, ")", ToPcre(pattern, program->lookaheads));
  // PCRE2's own match limit starts afresh at each place in the text, so it allows quadratic time.
  // The automatic callouts count the steps of a whole search.
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_DOTALL | PCRE2_DUPNAMES |
                                PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT |
                                PCRE2_NO_DOTSTAR_ANCHOR;
  int error = 0;
  PCRE2_SIZE offset = 0;
  program->code.reset(
      pcre2_compile(Units(source), source.size(), kOptions, &error, &offset, nullptr));
  pcre2_code* code = program->code.get();
  if (code == nullptr) return Invalid("not a valid regular expression: ", PcreErrorText(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // without it, the interpreter finds the same

  uint32_t names = 0;
  uint32_t entry_bytes = 0;
  PCRE2_SPTR entry = nullptr;  // two bytes of the group's number, and then its name
  pcre2_pattern_info(code, PCRE2_INFO_NAMECOUNT, &names);
  pcre2_pattern_info(code, PCRE2_INFO_NAMEENTRYSIZE, &entry_bytes);
  pcre2_pattern_info(code, PCRE2_INFO_NAMETABLE, static_cast<void*>(&entry));
  for (; names > 0; --names, entry += entry_bytes)
    program->groups.emplace_back(reinterpret_cast<const char*>(entry + 2),
                                 entry[0] << 8 | entry[1]);
  return Regex(std::move(program));
}

absl::StatusOr<Regex> Regex::AnyOf(std::vector<std::string> texts) {
  std::ranges::stable_sort(texts, std::greater(), &std::string::size);
  std::string pattern;
  for (const std::string& text : texts) {
    if (!pattern.empty()) pattern += '|';
    for (const char byte : text) {
      if (absl::ascii_ispunct(byte)) pattern += '\\';
      pattern += byte;
    }
  }
  return Compile(pattern);
}

bool Regex::HasGroup(std::string_view name) const {
  return std::ranges::any_of(program_->groups, [&](const auto& it) { return it.first == name; });
}

bool Regex::has_named_groups() const { return !program_->groups.empty(); }

const std::optional<std::string>& Regex::literal() const { return program_->literal; }

struct Search::State {
  // Runs before each item of the pattern. 0 goes on, 1 backtracks, and less than 0 gives up.
  static int OnCallout(pcre2_callout_block* block, void* self) {
    State& state = *static_cast<State*>(self);
    const size_t place = block->current_position;
    // One item, such as \s*, can read any number of bytes.
    if (!state.budget.Spend(1 + place - std::min(place, state.last_place)))
      return PCRE2_ERROR_CALLOUT;
    state.last_place = place;
    // PCRE2 would take the place where the search goes on for the place where it began.
    if (state.is_resumed &&
        std::string_view(state.program.source).substr(block->pattern_position).starts_with("\\G"))
      return 1;
    const size_t lookahead = block->callout_number - size_t{1};
    if (lookahead >= state.last_lookahead_places.size()) return 0;
    const size_t last = state.last_lookahead_places[lookahead];
    if (last != std::string_view::npos && last >= place) return 0;
    if (!state.may_grow) return 1;
    state.undecided = block->start_match;
    return PCRE2_ERROR_CALLOUT;
  }

  const Regex::Program& program;
  std::string_view text;
  StepBudget& budget;
  std::vector<size_t> last_lookahead_places;
  size_t last_place = 0;
  size_t searched_from = std::string_view::npos;
  std::optional<Match> found;  // by that search
  // For SoFar.
  bool may_grow = false;
  bool is_resumed = false;
  std::optional<size_t> undecided;  // where a match may start, if the text goes on
  Handle<pcre2_match_data> data{pcre2_match_data_create_from_pattern(program.code.get(), nullptr),
                                pcre2_match_data_free};
  Handle<pcre2_match_context> context{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
  Handle<pcre2_jit_stack> stack{nullptr, pcre2_jit_stack_free};
};

Search::Search(const Regex& regex, std::string_view text, StepBudget& budget)
    : state_(std::make_unique<State>(*regex.program_, text, budget)) {
  for (const std::string& wanted : state_->program.lookaheads)
    state_->last_lookahead_places.push_back(text.rfind(wanted));
}

Search::Search(Search&&) noexcept = default;
Search::~Search() = default;

absl::StatusOr<std::optional<Match>> Search::Run(size_t offset, uint32_t options) {
  State& state = *state_;
  if (state.data == nullptr || state.context == nullptr)
    return absl::ResourceExhaustedError("no memory for a regular expression");
  pcre2_set_callout(state.context.get(), State::OnCallout, &state);
  pcre2_set_match_limit(state.context.get(), UINT32_MAX);
  state.last_place = offset;
  const std::string_view text = state.text.empty() ? "" : state.text;  // never a null pointer
  const int result =
      pcre2_match(state.program.code.get(), Units(text), text.size(), offset,
                  options | PCRE2_NO_UTF_CHECK, state.data.get(), state.context.get());
  if (result == PCRE2_ERROR_JIT_STACKLIMIT && state.stack == nullptr) {
    state.stack.reset(pcre2_jit_stack_create(size_t{1} << 16, kMaxBacktrackBytes, nullptr));
    pcre2_jit_stack_assign(state.context.get(), nullptr, state.stack.get());
    if (state.stack != nullptr) return Run(offset, options);
  }
  if (result == PCRE2_ERROR_PARTIAL) {
    state.undecided = pcre2_get_ovector_pointer(state.data.get())[0];
    if (!state.budget.Spend(text.size() - state.last_place)) return StepBudget::Exhausted();
  }
  if (state.undecided) return std::nullopt;
  if (result == PCRE2_ERROR_NOMATCH) {
    // PCRE2 skips without callouts what cannot start a match.
    const size_t skipped = options & PCRE2_ANCHORED ? 0 : text.size() - state.last_place;
    if (!state.budget.Spend(skipped)) return StepBudget::Exhausted();
    return std::nullopt;
  }
  if (result == PCRE2_ERROR_CALLOUT) return StepBudget::Exhausted();
  if (result < 0) {
    return Invalid("a pattern of the response template gave up on this text: ",
                   PcreErrorText(result));
  }
  const PCRE2_SIZE* places = pcre2_get_ovector_pointer(state.data.get());
  Match match{places[0], places[1]};
  for (const auto& [name, number] : state.program.groups) {
    const size_t begin = places[2 * number];
    if (begin != PCRE2_UNSET)
      match.captures[name] = text.substr(begin, places[2 * number + 1] - begin);
  }
  return match;
}

absl::StatusOr<std::optional<Match>> Search::From(size_t offset) {
  State& state = *state_;
  const bool still_holds = !state.program.depends_on_offset && state.searched_from <= offset &&
                           (!state.found || state.found->begin >= offset);
  if (!still_holds) {
    ASSIGN_OR_RETURN(state.found, Run(offset, 0));
    state.searched_from = offset;
  }
  return state.found;
}

absl::StatusOr<std::optional<Match>> Search::At(size_t offset) {
  return Run(offset, PCRE2_ANCHORED);
}

absl::StatusOr<Sighting> Search::SoFar(size_t offset, size_t earliest) {
  State& state = *state_;
  // A stream makes a search for each token, and the constructor has read the text for these.
  if (!state.budget.Spend(state.text.size() * state.last_lookahead_places.size()))
    return StepBudget::Exhausted();
  state.may_grow = true;
  state.is_resumed = earliest > offset;
  absl::StatusOr<std::optional<Match>> match = Run(earliest, PCRE2_PARTIAL_HARD);
  state.may_grow = state.is_resumed = false;
  const size_t undecided = std::exchange(state.undecided, {}).value_or(state.text.size());
  RETURN_IF_ERROR(match.status());
  return Sighting{*match, match->has_value() ? (*match)->begin : undecided};
}

absl::StatusOr<std::vector<Match>> Search::All() {
  std::vector<Match> matches;
  for (;;) {
    const bool after_empty = !matches.empty() && matches.back().begin == matches.back().end;
    ASSIGN_OR_RETURN(std::optional<Match> match, Run(matches.empty() ? 0 : matches.back().end,
                                                     after_empty ? PCRE2_NOTEMPTY_ATSTART : 0));
    if (!match) return matches;
    matches.push_back(*std::move(match));
  }
}

}  // namespace chorus::reply
