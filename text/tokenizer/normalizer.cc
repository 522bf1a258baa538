#include "text/tokenizer/normalizer.h"

#include <algorithm>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

using Edit = Normalizer::Step;

// Room for a prefix or a long replacement in a short text.
constexpr size_t kGrowthAllowanceBytes = 1024;

absl::Status CheckGrowth(size_t bytes, size_t max_bytes) {
  if (bytes <= max_bytes) return absl::OkStatus();
  return Invalid("the tokenizer's normalizer makes the text over ", kMaxTextGrowth,
                 " times longer");
}

template <typename Convert>
Edit ConversionStep(Convert convert) {
  return [convert](NormalizedText& value, size_t) {
    const size_t head = convert(std::string_view(value.text).substr(0, value.head)).size();
    value.text = convert(value.text);
    // The head's last character may have composed with the next one, so realign its end.
    value.head = std::min(head, value.text.size());
    while (IsContinuation(value.text[value.head])) ++value.head;
    return absl::OkStatus();
  };
}

Edit NormalFormStep(NormalForm form) {
  return ConversionStep([form](std::string_view text) { return ToNormalForm(text, form); });
}

absl::StatusOr<Edit> PrependStep(const Component& step) {
  ASSIGN_OR_RETURN(std::string prefix, step.String("prepend"));
  return [prefix = std::move(prefix)](NormalizedText& value, size_t) {
    value.text.insert(0, prefix);
    if (value.head > 0) value.head += prefix.size();
    return absl::OkStatus();
  };
}

absl::StatusOr<Edit> StripStep(const Component& step) {
  ASSIGN_OR_RETURN(const bool left, step.Bool("strip_left"));
  ASSIGN_OR_RETURN(const bool right, step.Bool("strip_right"));
  return [left, right](NormalizedText& value, size_t) {
    const size_t begin = left ? LeadingSpace(value.text) : 0;
    const size_t end = value.text.size() - (right ? TrailingSpace(value.text) : 0);
    const Fragment kept = value.view().Slice(begin, std::max(begin, end));
    value = {std::string(kept.text), kept.head};
    return absl::OkStatus();
  };
}

absl::Status Replace(const Pattern& pattern, std::string_view content, NormalizedText& value,
                     size_t max_bytes) {
  ASSIGN_OR_RETURN(const std::vector<Range> matches, pattern.FindAll(value.text));
  NormalizedText result;
  const auto keep = [&](size_t begin, size_t end) {
    const Fragment kept = value.view().Slice(begin, end);
    result.text += kept.text;
    result.head += kept.head;
  };
  size_t done = 0;
  for (const Range match : matches) {
    keep(done, match.begin);
    result.text += content;
    // A replacement derives from the last character that it replaces.
    if (value.head > 0 && match.end <= value.head) result.head += content.size();
    done = match.end;
    RETURN_IF_ERROR(CheckGrowth(result.text.size(), max_bytes));
  }
  keep(done, value.text.size());
  value = std::move(result);
  return absl::OkStatus();
}

absl::StatusOr<Edit> ReplaceStep(const Component& step) {
  ASSIGN_OR_RETURN(Pattern pattern, Pattern::Of(step));
  ASSIGN_OR_RETURN(std::string content, step.String("content"));
  return std::bind_front(Replace, std::move(pattern), std::move(content));
}

absl::StatusOr<Edit> MakeEdit(const Component& step) {
  ASSIGN_OR_RETURN(const std::string type, step.String("type"));
  if (type == "NFC") return NormalFormStep(NormalForm::kNfc);
  if (type == "NFD") return NormalFormStep(NormalForm::kNfd);
  if (type == "NFKC") return NormalFormStep(NormalForm::kNfkc);
  if (type == "NFKD") return NormalFormStep(NormalForm::kNfkd);
  if (type == "Lowercase") return ConversionStep(Lowercase);
  if (type == "Prepend") return PrependStep(step);
  if (type == "Replace") return ReplaceStep(step);
  if (type == "Strip") return StripStep(step);
  return step.UnsupportedType("NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace, Strip, Sequence");
}

}  // namespace

absl::StatusOr<Normalizer> Normalizer::Create(const Component& file) {
  ASSIGN_OR_RETURN(const std::vector<Component> steps, file.Steps("normalizer", "normalizers"));
  Normalizer normalizer;
  for (const Component& step : steps) {
    ASSIGN_OR_RETURN(normalizer.steps_.emplace_back(), MakeEdit(step));
  }
  return normalizer;
}

absl::StatusOr<NormalizedText> Normalizer::Apply(Fragment fragment) const {
  const size_t max_bytes = kMaxTextGrowth * fragment.text.size() + kGrowthAllowanceBytes;
  NormalizedText value{std::string(fragment.text), fragment.head};
  for (const Edit& step : steps_) {
    if (value.text.empty()) break;
    RETURN_IF_ERROR(step(value, max_bytes));
    RETURN_IF_ERROR(CheckGrowth(value.text.size(), max_bytes));
  }
  return value;
}

}  // namespace chorus::tokenization
