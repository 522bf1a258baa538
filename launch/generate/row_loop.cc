#include "launch/generate/row_loop.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "launch/generate/result_format.h"
#include "runtime/util/status.h"

namespace chorus {

RowLoop::RowLoop(const Options& options, const LeadParts& parts, Replica& replica, Console& console)
    : options_(options),
      parts_(parts),
      console_(console),
      window_(replica.scheduling().max_batch_size),
      engine_(replica.scheduling(), replica.executor(), parts.tokenizer,
              [this](RequestId id, Completion completion) { Deliver(id, std::move(completion)); }) {
}

absl::Status RowLoop::Run() {
  absl::Status input;
  while ((input.ok() && has_input()) || !engine_.idle()) {
    if (input.ok()) input = Feed();
    RETURN_IF_ERROR(engine_.Step());
    totals_.preemptions = engine_.preemptions();
    totals_.run_seconds = stopwatch_.seconds();
    RETURN_IF_ERROR(parts_.writer.Flush());
    ShowProgress();
  }
  return input;
}

absl::Status RowLoop::Feed() {
  // Refused rows never fill the window, so a long run of them is bounded too.
  for (size_t fed = 0; fed < 2 * window_ && engine_.waiting() < window_ && has_input(); ++fed) {
    if (next_.row == nullptr) {
      // A slow pipe must not hold up running rows, nor leave the other ranks without a word.
      const std::chrono::milliseconds wait(engine_.idle() && fed == 0 ? 100 : 0);
      ASSIGN_OR_RETURN(std::optional<InputRow> input, parts_.reader.Next(wait));
      if (!input) break;
      ASSIGN_OR_RETURN(PreparedRow row, parts_.preparer.Prepare(*std::move(input)));
      next_ = {std::make_shared<const PreparedRow>(std::move(row)), 0};
      ++totals_.input_rows;
    }
    const PreparedRow& row = *next_.row;
    const RequestId id = requests_++;
    running_[id] = next_;
    if (row.settings) {
      engine_.Add(id, row.MakeRequest(next_.number), row.settings->stop);
    } else {
      Deliver(id, row.refusal);
    }
    if (++next_.number == row.samples) next_ = {};
  }
  return absl::OkStatus();
}

void RowLoop::Deliver(RequestId id, Completion completion) {
  const Sample sample = std::move(running_.extract(id).mapped());
  const PreparedRow& row = *sample.row;
  if (options_.output.trim) completion.text = std::string(StripSpace(completion.text));
  if (!completion.error.empty()) {
    completion.error = absl::StrCat(row.input.place, ": ", completion.error);
    console_.RowProblem(absl::StrCat(NameOf(completion.reason), ": ", completion.error));
  }

  ++totals_.rows;
  ++totals_.by_reason[static_cast<size_t>(completion.reason)];
  if (completion.reason == FinishReason::kLength && row.settings->default_length)
    ++totals_.cut_by_default_length;
  totals_.prompt_tokens += std::ssize(row.prompt.ids);
  totals_.cached_prompt_tokens += completion.cached_prompt_tokens;
  totals_.generated_tokens += std::ssize(completion.tokens);

  std::string text =
      options_.output.path.empty()
          ? absl::StrCat(id == 0 ? kBannerStart : "",
                         FormatBannerRow(row.input.index, parts_.prompts.TextOf(row.prompt),
                                         completion.text))
          : FormatJsonRow(row, sample.number, completion, options_, parts_.tokenizer);
  parts_.writer.Add(static_cast<int64_t>(id), std::move(text));
}

void RowLoop::ShowProgress() {
  // Rows still to come are taken to have as many samples as those so far.
  const double submitted = requests_ + (next_.row ? next_.row->samples - next_.number : 0);
  const std::optional<double> input_rows = parts_.reader.EstimateRows();
  const double total =
      input_rows && totals_.input_rows > 0 ? *input_rows * submitted / totals_.input_rows : 0;
  console_.Progress(total > 0 ? totals_.rows / total : -1, [&] {
    const double seconds = stopwatch_.seconds();
    std::string text = absl::StrCat(totals_.rows);
    if (total > 0) absl::StrAppend(&text, "/", std::llround(total));
    absl::StrAppendFormat(&text, " rows, %.0f tokens/s", engine_.generated_tokens() / seconds);
    if (total > 0 && totals_.rows > 0) {
      absl::StrAppend(&text, ", ",
                      FormatDuration(seconds * std::max(total / totals_.rows - 1, 0.0)), " left");
    }
    return text;
  });
}

}  // namespace chorus
