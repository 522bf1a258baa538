#include "text/reply/sorted_text.h"

#include <algorithm>

#include "util/utf8.h"

namespace chorus::reply {

SortedText::SortedText(const ResponseTemplate& format, const ReplyInput& input, Passages& reasoning)
    : splits_reasoning_(input.splits_reasoning),
      parses_calls_(input.parses_calls && std::ranges::any_of(format.fields, &Field::holds_calls)),
      knows_thinking_(std::ranges::any_of(format.fields, &Field::holds_thinking)),
      reasoning_(reasoning) {
  using enum Passages::Trim;
  const auto content = std::ranges::find(format.fields, "content", &Field::name);
  const bool has_content = content != format.fields.end();
  const std::string join = has_content ? content->join.value_or("\n") : "\n";
  if (knows_thinking_ && splits_reasoning_) outcomes_.push_back({Passages(kStart, join)});
  if (!parses_calls_) return;
  const Passages beside_calls(!has_content || content->parser.strips() ? kBoth : kNothing, join);
  outcomes_.push_back({beside_calls});
  if (knows_thinking_ && !splits_reasoning_)
    outcomes_.push_back({beside_calls, /*keeps_markers=*/true});
}

bool SortedText::StartRegion(const Field* field) {
  if (field != nullptr && field->holds_calls() && parses_calls_) return false;
  const bool thinks = field != nullptr && field->holds_thinking();
  const bool is_opened = field != nullptr && field->open;
  if (thinks && splits_reasoning_) {
    use_ = Use::kThought;
    reasoning_.StartNext();
    unchanged_.reset();
    for (Outcome& outcome : outcomes_) outcome.passages.StartNext();
    return true;
  }
  if (thinks) std::erase_if(outcomes_, [](const Outcome& it) { return !it.keeps_markers; });
  use_ = is_opened && field->name != "content" ? Use::kWhole : Use::kBody;
  if (is_opened && use_ == Use::kBody) {
    if (splits_reasoning_ && knows_thinking_) unchanged_.reset();
    for (auto& [passages, keeps_markers] : outcomes_) {
      if (!keeps_markers && !passages.blank()) passages.StartNext();
    }
  }
  return true;
}

void SortedText::Add(std::string_view text, bool is_body) {
  if (use_ == Use::kThought) {
    if (is_body) reasoning_.Append(text);
  } else {
    if (unchanged_) *unchanged_ += text;
    for (auto& [passages, keeps_markers] : outcomes_) {
      if (is_body || keeps_markers || use_ == Use::kWhole) passages.Append(text);
    }
  }
  Compare();
}

std::string_view SortedText::any_answer() const {
  return unchanged_ ? std::string_view(*unchanged_) : outcomes_.front().passages.text();
}

void SortedText::Compare() {
  std::string_view shared = any_answer().substr(shared_bytes_);
  for (const Outcome& outcome : outcomes_) {
    const std::string_view other = outcome.passages.text().substr(shared_bytes_);
    shared = shared.substr(0, std::ranges::mismatch(shared, other).in1 - shared.begin());
  }
  shared_bytes_ += shared.size();
}

std::string_view SortedText::answer() const {
  const std::string_view text = any_answer();
  size_t end = shared_bytes_;
  while (end < text.size() && IsContinuation(text[end])) --end;
  return text.substr(0, end);
}

}  // namespace chorus::reply
