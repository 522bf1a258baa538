// Turns the tokens of a streamed response into Pieces.
#pragma once

#include "tasks/generate/row_preparer.h"
#include "text/reply/reply_stream.h"

namespace chorus {

// The pieces hold only what ReadReply is certain to give, however the response goes on and ends.
class PieceMaker {
 public:
  // The arguments outlive it. `guide` is the response's, or null.
  PieceMaker(const PreparedRow& row, const TaskTools& tools, const ResponseGuide* guide);

  // For the next token of `so_far`, which must not be the response's last.
  wire::Piece Next(const Completion& so_far);

 private:
  void AddPrompt(const Completion& so_far, wire::Piece& piece) const;
  void AddText(wire::Piece& piece);

  const PreparedRow& row_;
  const TaskTools& tools_;
  const ResponseGuide* guide_;
  ReplyStream reply_;
  // What the pieces have had.
  size_t tokens_ = 0;
  size_t answer_bytes_ = 0;
  size_t reasoning_bytes_ = 0;
};

}  // namespace chorus
