#include "text/reply/region_stream.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "util/status.h"

namespace chorus::reply {
namespace {

// It only ends the stream, and nobody sees it.
absl::Status NeedsWholeReply() { return absl::UnavailableError("it needs the whole reply"); }

}  // namespace

RegionStream::RegionStream(const ResponseTemplate& format, const ControlTokens& controls,
                           std::string_view prefix, size_t start, SortedText& sorted)
    : format_(format),
      controls_(controls),
      sorted_(sorted),
      marked_(prefix),
      visible_(prefix.size(), false),
      marked_reply_bytes_(start),
      earliest_(format.fields.size()) {
  budget_.Allow(prefix.size());
}

void RegionStream::Read(const ReplyInput& so_far, std::span<const PlacedToken> tokens) {
  if (stopped_) return;
  Mark(so_far, tokens.subspan(std::exchange(marked_tokens_, tokens.size())));
  absl::StatusOr<bool> goes_on = true;
  while (goes_on.value_or(false))
    goes_on = inside_ != nullptr ? ReadField(*inside_) : ReadBetweenFields();
  stopped_ = !goes_on.ok();
}

void RegionStream::Mark(ReplyInput so_far, std::span<const PlacedToken> tokens) {
  // Text that may go on to spell out a control token waits, as it would then get breaks.
  size_t end = marked_reply_bytes_;
  for (const PlacedToken& token : tokens) {
    if (controls_.Has(token.id)) end = std::max(end, token.end);
  }
  while (end < so_far.text.size() && !controls_.HasLongerThan(so_far.text.substr(end))) {
    const std::optional<ControlTokens::Found> spelled = controls_.Starting(so_far.text.substr(end));
    end += spelled ? spelled->size : 1;
  }
  so_far.text = so_far.text.substr(0, end);
  const MarkedText part(controls_, so_far, "", std::exchange(marked_reply_bytes_, end), tokens);
  marked_ += part.text();
  for (size_t at = 0; at < part.text().size(); ++at)
    visible_.push_back(!part.Visible(at, at + 1).empty());
  budget_.Allow(part.text().size());
}

absl::StatusOr<bool> RegionStream::ReadBetweenFields() {
  // The order among markers is that of FindRegions.
  const auto rank = [](const Match& match, const Field& field) {
    return std::tuple(match.begin, ~match.end, !field.open, std::string_view(field.name));
  };
  const Field* owner = nullptr;
  Match marker;
  size_t undecided = marked_.size();
  for (size_t i = 0; i < format_.fields.size(); ++i) {
    const Field& field = format_.fields[i];
    const std::optional<Regex>& pattern = field.open ? field.open : field.close;
    if (!pattern) continue;
    ASSIGN_OR_RETURN(Sighting seen,
                     Search(*pattern, marked_, budget_).SoFar(last_region_end_, earliest_[i]));
    earliest_[i] = seen.earliest;
    if (!seen.match) {
      undecided = std::min(undecided, seen.earliest);
    } else if (owner == nullptr || rank(*seen.match, field) < rank(marker, *owner)) {
      owner = &field;
      marker = *std::move(seen.match);
    }
  }
  const bool is_certain = owner != nullptr && marker.begin < undecided;
  RETURN_IF_ERROR(PassOuterText(is_certain ? marker.begin : undecided, is_certain));
  if (!is_certain) return false;

  if (!owner->open) {
    if (marker.end > passed_) RETURN_IF_ERROR(StartOuterRegion());
    sorted_.AddMarker(TakeUntil(marker.end));
    RETURN_IF_ERROR(EndRegion());
    return true;
  }
  // Where such a value ends depends on whether it parses.
  if (owner->parser.is_json() || owner->parser.tag() || !sorted_.StartRegion(owner))
    return NeedsWholeReply();
  sorted_.AddMarker(TakeUntil(marker.end));
  inside_ = owner;
  body_begin_ = passed_;
  return true;
}

absl::StatusOr<bool> RegionStream::ReadField(const Field& field) {
  Sighting close{.earliest = marked_.size()};
  if (field.close) {
    ASSIGN_OR_RETURN(close, Search(*field.close, marked_, budget_).SoFar(body_begin_, passed_));
  }
  sorted_.AddBody(TakeUntil(close.earliest));
  if (!close.match) return false;
  sorted_.AddMarker(TakeUntil(close.match->end));
  RETURN_IF_ERROR(EndRegion());
  return true;
}

// `is_whole` says that the text between two markers ends there.
absl::Status RegionStream::PassOuterText(size_t end, bool is_whole) {
  if (end <= passed_) return absl::OkStatus();
  RETURN_IF_ERROR(StartOuterRegion());
  if (format_.outer_field() != nullptr) {
    sorted_.AddBody(TakeUntil(end));
    return absl::OkStatus();
  }
  // Text of no field loses the headers of further messages.
  const size_t begin = last_region_end_;
  Search headers(format_.start_anchor, std::string_view(marked_).substr(begin, end - begin),
                 budget_);
  for (;;) {
    const size_t from = passed_ - begin;
    Sighting header;
    if (is_whole) {
      ASSIGN_OR_RETURN(header.match, headers.From(from));
      header.earliest = header.match ? header.match->begin : end - begin;
    } else {
      ASSIGN_OR_RETURN(header, headers.SoFar(from, from));
    }
    sorted_.AddBody(TakeUntil(begin + header.earliest));
    if (!header.match) return absl::OkStatus();
    if (header.match->end == header.match->begin) return NeedsWholeReply();
    sorted_.AddMarker(TakeUntil(begin + header.match->end));
  }
}

absl::Status RegionStream::StartOuterRegion() {
  const bool can_follow =
      std::exchange(in_outer_region_, true) || sorted_.StartRegion(format_.outer_field());
  return can_follow ? absl::OkStatus() : NeedsWholeReply();
}

absl::Status RegionStream::EndRegion() {
  if (std::exchange(last_region_end_, passed_) == passed_)
    return NeedsWholeReply();  // empty markers
  inside_ = nullptr;
  in_outer_region_ = false;
  std::ranges::fill(earliest_, passed_);
  return absl::OkStatus();
}

std::string RegionStream::TakeUntil(size_t end) {
  std::string shown;
  for (; passed_ < end; ++passed_) {
    if (visible_[passed_]) shown += marked_[passed_];
  }
  return shown;
}

}  // namespace chorus::reply
