// Reads what a row of `chorus score` asks to have scored after its prompt.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tasks/options.h"
#include "tasks/row.h"

namespace chorus {

// Unless a flag names a column, the first of these that isn't null is the continuation.
inline constexpr auto kContinuationColumns =
    std::to_array<std::string_view>({"continuation_token_ids", "continuation"});

// At most one of `texts`, `ids` and `messages` is set. With none, the prompt itself is scored.
struct ScoredPart {
  std::vector<std::string> texts;  // a continuation, or the choices
  bool are_choices = false;
  std::optional<std::vector<TokenId>> ids;
  std::optional<std::vector<TokenId>> prompt_ids;  // if an earlier job recorded them beside `ids`
  Json messages;
};

// FailedPrecondition if it is the result of an earlier job, which failed for this row.
absl::StatusOr<ScoredPart> ReadScoredPart(const Row& row, const ScoringOptions& options);

// --continuation-column may name a key of a column. This gives response_meta for
// response_meta.generated_token_ids, and a name without a dot as it is.
std::string ColumnOfKey(std::string_view name);

// Whether the row's result would be a list of choices. `by_default` is the answer for a row that
// has neither choices nor a continuation.
bool IsRowOfChoices(const Row& row, const ScoringOptions& options, bool by_default);

// Whether the first row that can be read has choices.
bool StartsWithChoices(const RowPreview& rows, const ScoringOptions& options);

}  // namespace chorus
