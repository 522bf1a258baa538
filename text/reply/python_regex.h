// A regular expression of a response template, matched as Python does with DOTALL, in bounded time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace chorus::reply {

// The work that is left for one text. It is counted in steps, not timed, so that results repeat.
class StepBudget {
 public:
  explicit StepBudget(size_t text_bytes) { Allow(text_bytes); }

  // Adds the share of a further text.
  void Allow(size_t text_bytes) { left_ += kStepsPerByte * static_cast<int64_t>(text_bytes); }
  // False, with nothing left, if there were not that many.
  bool Spend(size_t steps) {
    const bool enough = left_ >= static_cast<int64_t>(steps);
    left_ = enough ? left_ - static_cast<int64_t>(steps) : 0;
    return enough;
  }
  static absl::Status Exhausted();

 private:
  static constexpr int64_t kStepsPerByte = 200;
  int64_t left_ = 2'000'000;
};

// The named groups that took part in a match.
using Captures = std::map<std::string_view, std::string_view>;

struct Match {
  size_t begin = 0;
  size_t end = 0;
  Captures captures;
};

// What is known about the first match in a text that may still grow.
struct Sighting {
  std::optional<Match> match;  // if no further text can change it
  size_t earliest = 0;         // no match starts before this
};

// Safe to use from several threads.
class Regex {
 public:
  static absl::StatusOr<Regex> Compile(std::string_view pattern);
  // Matches the longest of `texts` that fits.
  static absl::StatusOr<Regex> AnyOf(std::vector<std::string> texts);

  bool HasGroup(std::string_view name) const;
  bool has_named_groups() const;
  // The text that it stands for, if it is one text with at most optional white space around it.
  const std::optional<std::string>& literal() const;

 private:
  friend class Search;
  struct Program;
  explicit Regex(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;
};

// Finds one expression's matches in one text, from left to right.
class Search {
 public:
  // `text` is valid UTF-8. The arguments outlive the search, and the first two its matches.
  Search(const Regex& regex, std::string_view text, StepBudget& budget);
  Search(Search&&) noexcept;
  ~Search();

  // The first match that starts at `offset` or later. An earlier call's match is used again if it
  // still lies ahead, so a caller may ask after every step without reading the text many times.
  absl::StatusOr<std::optional<Match>> From(size_t offset);
  // The match that starts exactly at `offset`.
  absl::StatusOr<std::optional<Match>> At(size_t offset);
  // As From, if more text may follow. `earliest` is `offset`, or what a shorter text gave.
  absl::StatusOr<Sighting> SoFar(size_t offset, size_t earliest);
  // Every match, as Python's finditer gives them.
  absl::StatusOr<std::vector<Match>> All();

 private:
  struct State;
  absl::StatusOr<std::optional<Match>> Run(size_t offset, uint32_t options);

  std::unique_ptr<State> state_;
};

}  // namespace chorus::reply
