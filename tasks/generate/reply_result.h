// Reads a finished response as its row's ReplyPlan says: thinking, answer, value, calls and chat.
#pragma once

#include "tasks/generate/row_preparer.h"

namespace chorus {

// Fills those parts of `out`. A response that has ended by itself and breaks its constraint becomes
// an error in `completion`. `guide` is the response's, if it has one.
void ReadReply(const PreparedRow& row, ResponseGuide* guide, const TaskOptions& options,
               Completion& completion, wire::Generation& out);

}  // namespace chorus
