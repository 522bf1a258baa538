// chorus lookahead: the likeliest next tokens, each continued greedily.
#pragma once

#include "tasks/scoring/scoring_work.h"

namespace chorus {

PreparedWork PrepareLookahead(const Row& row, const TaskTools& tools);

}  // namespace chorus
