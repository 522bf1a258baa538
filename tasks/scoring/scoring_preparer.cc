#include "tasks/scoring/scoring_preparer.h"

#include "tasks/row_failure.h"
#include "tasks/row_packer.h"
#include "tasks/scoring/lookahead.h"
#include "tasks/scoring/score.h"
#include "tasks/scoring/scored_part.h"
#include "util/status.h"

namespace chorus {

const absl::StatusOr<Decider>& ScoringPreparer::decider() {
  if (!decider_) decider_ = Decider::Create(tools_);
  return *decider_;
}

absl::Status ScoringPreparer::CheckFlags(TaskKind kind, const RowPreview& preview) {
  const TaskOptions& options = tools_.options;
  if (kind == wire::kDecide) RETURN_IF_ERROR(decider().status());
  if (const std::string& name = options.scoring.continuation_column;
      !name.empty() && !RequireColumn(preview, name).ok())
    RETURN_IF_ERROR(RequireColumn(preview, ColumnOfKey(name)));
  if (const std::string& name = options.scoring.choices_column; !name.empty())
    RETURN_IF_ERROR(RequireColumn(preview, name));
  if (kind == wire::kDecide && options.scoring.questions.is_null())
    RETURN_IF_ERROR(RequireColumn(preview, "questions", "; --questions gives them for all rows"));
  return Annotate(
      tools_.prompts.CheckIds(options.sampling.termination_id.value_or(std::vector<TokenId>())),
      "--termination-id");
}

PreparedWork ScoringPreparer::Prepare(TaskKind kind, const wire::Row& packed) {
  const TaskRow row = UnpackRow(packed);
  RETURN_IF_ERROR(row.error);
  if (kind == wire::kScore) return PrepareScore(row, tools_);
  if (kind == wire::kLookahead) return PrepareLookahead(row, tools_);
  RETURN_IF_ERROR(decider().status());
  return decider()->Prepare(row);
}

}  // namespace chorus
