#include "text/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "absl/strings/str_replace.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

using Step = PreTokenizer::Step;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

absl::StatusOr<Behavior> ReadBehavior(const Component& step,
                                      std::optional<std::string_view> fallback) {
  ASSIGN_OR_RETURN(const std::string name, step.String("behavior", fallback));
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  return Unsupported(step.name(), ".behavior ", Quoted(name), " is not supported");
}

// Whether two neighbouring stretches stay in one word, given which of them are delimiters.
bool Joins(Behavior behavior, bool left, bool right) {
  if (behavior == Behavior::kMergedWithPrevious) return !left && right;
  if (behavior == Behavior::kMergedWithNext) return left && !right;
  return behavior == Behavior::kContiguous && left == right;
}

// The delimiters are the matches or, with `invert`, the gaps between them.
absl::Status SplitAt(Fragment fragment, std::span<const Range> matches, Behavior behavior,
                     bool invert, FragmentSink sink) {
  Range word = {0, 0};
  bool ends_in_delimiter = false;
  const auto flush = [&] {
    const bool removed = behavior == Behavior::kRemoved && ends_in_delimiter;
    if (removed || word.begin == word.end) return absl::OkStatus();
    return sink(fragment.Slice(word.begin, word.end));
  };
  const auto advance = [&](size_t end, bool delimiter) {
    if (!Joins(behavior, ends_in_delimiter, delimiter)) {
      RETURN_IF_ERROR(flush());
      word.begin = word.end;
    }
    word.end = end;
    ends_in_delimiter = delimiter;
    return absl::OkStatus();
  };
  for (const Range match : matches) {
    if (word.end < match.begin) RETURN_IF_ERROR(advance(match.begin, invert));
    RETURN_IF_ERROR(advance(match.end, !invert));
  }
  if (word.end < fragment.text.size()) RETURN_IF_ERROR(advance(fragment.text.size(), invert));
  return flush();
}

Step PatternStep(Pattern pattern, Behavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](Fragment fragment,
                                                          FragmentSink sink) -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<Range> matches, pattern.FindAll(fragment.text));
    return SplitAt(fragment, matches, behavior, invert, sink);
  };
}

template <typename Predicate>
Step CharacterStep(Predicate is_delimiter, Behavior behavior) {
  return [is_delimiter, behavior](Fragment fragment, FragmentSink sink) {
    std::vector<Range> matches;
    for (size_t at = 0; at < fragment.text.size();) {
      const DecodedChar next = DecodeUtf8(fragment.text.substr(at));
      if (is_delimiter(next.code_point)) matches.push_back({at, at + next.length});
      at += next.length;
    }
    return SplitAt(fragment, matches, behavior, /*invert=*/false, sink);
  };
}

// Puts `marker` before a fragment that doesn't start with it.
Step PrefixStep(std::string marker, bool only_first) {
  return [marker = std::move(marker), only_first](Fragment fragment, FragmentSink sink) {
    const bool first = fragment.head > 0;
    if (fragment.text.starts_with(marker) || (only_first && !first)) return sink(fragment);
    return sink({absl::StrCat(marker, fragment.text), first ? fragment.head + marker.size() : 0});
  };
}

// `append(text, result)` respells each character on its own.
template <typename Append>
Step RespellStep(Append append) {
  return [append = std::move(append)](Fragment fragment, FragmentSink sink) {
    std::string text;
    append(fragment.text.substr(0, fragment.head), text);
    const size_t head = text.size();
    append(fragment.text.substr(fragment.head), text);
    return sink({text, head});
  };
}

absl::Status AddByteLevel(const Component& step, std::vector<Step>& steps) {
  ASSIGN_OR_RETURN(const bool add_prefix_space, step.Bool("add_prefix_space"));
  ASSIGN_OR_RETURN(const bool use_regex, step.Bool("use_regex", true));
  if (add_prefix_space) steps.push_back(PrefixStep(" ", /*only_first=*/false));
  if (use_regex) {
    ASSIGN_OR_RETURN(Pattern words, Pattern::Regex(kGpt2Words));
    steps.push_back(PatternStep(std::move(words), Behavior::kIsolated, /*invert=*/false));
  }
  steps.push_back(RespellStep(&AppendInByteAlphabet));
  return absl::OkStatus();
}

absl::Status AddMetaspace(const Component& step, std::vector<Step>& steps) {
  ASSIGN_OR_RETURN(const Metaspace options, Metaspace::Read(step));
  steps.push_back(RespellStep([marker = options.marker](std::string_view text, std::string& out) {
    out += absl::StrReplaceAll(text, {{" ", marker}});
  }));
  if (options.prepend != Metaspace::Prepend::kNever) {
    steps.push_back(PrefixStep(options.marker, options.prepend == Metaspace::Prepend::kFirst));
  }
  if (options.split) {
    const char32_t marker = DecodeUtf8(options.marker).code_point;
    steps.push_back(CharacterStep([marker](char32_t character) { return character == marker; },
                                  Behavior::kMergedWithNext));
  }
  return absl::OkStatus();
}

absl::Status AddSteps(const Component& step, std::string_view type, std::vector<Step>& steps) {
  if (type == "ByteLevel") return AddByteLevel(step, steps);
  if (type == "Metaspace") return AddMetaspace(step, steps);
  if (type == "Split") {
    ASSIGN_OR_RETURN(Pattern pattern, Pattern::Of(step));
    ASSIGN_OR_RETURN(const Behavior behavior, ReadBehavior(step, std::nullopt));
    ASSIGN_OR_RETURN(const bool invert, step.Bool("invert"));
    steps.push_back(PatternStep(std::move(pattern), behavior, invert));
  } else if (type == "Digits") {
    ASSIGN_OR_RETURN(const bool each, step.Bool("individual_digits"));
    steps.push_back(CharacterStep(&IsNumeric, each ? Behavior::kIsolated : Behavior::kContiguous));
  } else if (type == "Punctuation") {
    ASSIGN_OR_RETURN(const Behavior behavior, ReadBehavior(step, "Isolated"));
    steps.push_back(CharacterStep(&IsPunctuation, behavior));
  } else {
    return step.UnsupportedType("ByteLevel, Digits, Metaspace, Punctuation, Split, Sequence");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::Create(const Component& file) {
  ASSIGN_OR_RETURN(const std::vector<Component> steps,
                   file.Steps("pre_tokenizer", "pretokenizers"));
  PreTokenizer result;
  std::vector<std::string> types;
  for (const Component& step : steps) {
    ASSIGN_OR_RETURN(std::string type, step.String("type"));
    // These two lengthen the text, exponentially if they are repeated.
    if ((type == "ByteLevel" || type == "Metaspace") && std::ranges::count(types, type) > 0) {
      return Unsupported(step.name(), ": a second ", type, " is not supported");
    }
    RETURN_IF_ERROR(AddSteps(step, type, result.steps_));
    types.push_back(std::move(type));
  }
  return result;
}

absl::Status PreTokenizer::Run(size_t step, Fragment fragment, FragmentSink sink) const {
  if (step == steps_.size()) return sink(fragment);
  return steps_[step](fragment, [&](Fragment part) { return Run(step + 1, part, sink); });
}

}  // namespace chorus::tokenization
