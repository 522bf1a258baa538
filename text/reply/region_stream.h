// FindRegions for a reply that is still growing.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/control_tokens.h"
#include "text/reply/sorted_text.h"

namespace chorus::reply {

// It passes on text once no marker can start in it any more. It stops for good at the first call,
// and at anything else that only the whole reply settles.
class RegionStream {
 public:
  // The references outlive it. `prefix` and `start` are as MarkedText takes them.
  RegionStream(const ResponseTemplate& format, const ControlTokens& controls,
               std::string_view prefix, size_t start, SortedText& sorted);

  // The text and the tokens start with those of the call before. `tokens` are the answer's.
  void Read(const ReplyInput& so_far, std::span<const PlacedToken> tokens);

 private:
  void Mark(ReplyInput so_far, std::span<const PlacedToken> tokens);
  // These two return whether they came to a marker, after which there may be more to read.
  absl::StatusOr<bool> ReadBetweenFields();
  absl::StatusOr<bool> ReadField(const Field& field);
  absl::Status PassOuterText(size_t end, bool is_whole);
  absl::Status StartOuterRegion();
  absl::Status EndRegion();
  // The part of the marked text up to `end` that has not been passed on, as the reply shows it.
  std::string TakeUntil(size_t end);

  const ResponseTemplate& format_;
  const ControlTokens& controls_;
  SortedText& sorted_;
  StepBudget budget_{0};  // keeps the time linear, if a marker stays undecided for long
  bool stopped_ = false;

  std::string marked_;         // as MarkedText::text
  std::vector<bool> visible_;  // for each of its bytes, whether the reply has it
  size_t marked_reply_bytes_;
  size_t marked_tokens_ = 0;

  // Places in `marked_`.
  size_t passed_ = 0;
  size_t last_region_end_ = 0;
  size_t body_begin_ = 0;          // of `inside_`
  std::vector<size_t> earliest_;   // by field: where its next marker can start
  const Field* inside_ = nullptr;  // the field whose opening marker came last, until it closes
  bool in_outer_region_ = false;
};

}  // namespace chorus::reply
