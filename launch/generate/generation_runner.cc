#include "launch/generate/generation_runner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "launch/generate/result_format.h"
#include "launch/job/row_transfer.h"
#include "launch/journal/generation.h"
#include "util/status.h"

namespace chorus {
namespace {

// Fewer new tokens are cheaper to compute again than to record.
constexpr size_t kTokensWorthSaving = 16;

}  // namespace

GenerationRunner::GenerationRunner(const RowTools& tools, Engine& engine, Outbox outbox)
    : tools_(tools),
      engine_(engine),
      outbox_(std::move(outbox)),
      preparer_(tools.options, tools.config, tools.max_sequence_length, tools.prompts) {}

absl::Status GenerationRunner::Start(const coordinator::Task& task) {
  if (last_row_ == nullptr || last_row_->input.index != task.row->index) {
    ASSIGN_OR_RETURN(PreparedRow row, preparer_.Prepare(UnpackRow(*task.row)));
    last_row_ = std::make_shared<const PreparedRow>(std::move(row));
  }
  const RequestId id = requests_++;
  Sample& sample = in_engine_[id] = {last_row_, task.place, task.sample};
  if (!last_row_->settings) {
    Deliver(id, last_row_->refusal);
    return absl::OkStatus();
  }
  Request request = last_row_->MakeRequest(task.sample);
  Completion earlier = EarlierTokens(task, request);
  sample.saved_tokens = earlier.tokens.size();
  engine_.Add(id, std::move(request), last_row_->settings->stop, std::move(earlier));
  return absl::OkStatus();
}

Completion GenerationRunner::EarlierTokens(const coordinator::Task& task,
                                           const Request& request) const {
  if (task.progress.empty()) return {};
  std::optional<journal::SavedGeneration> saved = journal::UnpackGeneration(task.progress);
  const auto is_token = [&](TokenId token) {
    return token >= 0 && token < tools_.config.decoder.vocab_size;
  };
  if (saved && saved->Follows(request.prompt) &&
      std::ssize(saved->completion.tokens) < request.max_new_tokens &&
      std::ranges::all_of(saved->completion.tokens, is_token)) {
    return std::move(saved->completion);
  }
  return {};
}

void GenerationRunner::Deliver(RequestId id, Completion completion) {
  Sample sample = std::move(in_engine_.extract(id).mapped());
  if (completion.reason == FinishReason::kInterrupted) {
    if (saves_interrupted_) return Save(sample, completion);
    if (completion.tokens.empty()) return;
  }
  const PreparedRow& row = *sample.row;
  coordinator::Result result{.place = sample.place,
                             .reason = completion.reason,
                             .cut_by_default_length = completion.reason == FinishReason::kLength &&
                                                      row.settings->default_length,
                             .prompt_tokens = static_cast<int32_t>(row.prompt.ids.size()),
                             .cached_prompt_tokens = completion.cached_prompt_tokens,
                             .generated_tokens = static_cast<int32_t>(completion.tokens.size())};

  if (!completion.error.empty()) {
    completion.error = absl::StrCat(row.input.place, ": ", completion.error);
    result.problem = absl::StrCat(NameOf(completion.reason), ": ", completion.error);
  }
  const Options& options = tools_.options;
  result.text =
      options.output.path.empty()
          ? FormatBannerRow(row.input.index, tools_.prompts.TextOf(row.prompt), completion,
                            options.output)
          : FormatJsonRow(row, sample.number, completion, options, tools_.text.tokenizer.get());
  outbox_.finish(std::move(result));
}

std::optional<int64_t> GenerationRunner::TakeBack() {
  for (const RequestId id : std::views::reverse(std::views::keys(in_engine_))) {
    if (engine_.TakeBack(id)) return in_engine_.extract(id).mapped().place;
  }
  return std::nullopt;
}

void GenerationRunner::SaveLongRows() {
  for (auto& [id, sample] : in_engine_) {
    const Completion& so_far = engine_.SoFar(id);
    if (so_far.tokens.size() >= sample.saved_tokens + kTokensWorthSaving) Save(sample, so_far);
  }
}

void GenerationRunner::Save(Sample& sample, const Completion& so_far) {
  const size_t first = std::exchange(sample.saved_tokens, so_far.tokens.size());
  if (first == so_far.tokens.size()) return;
  outbox_.save({sample.place, static_cast<int32_t>(first),
                static_cast<int32_t>(so_far.tokens.size()),
                journal::PackGeneration(
                    so_far, first, sample.row->prompt.ids, tools_.options.output.token_ids,
                    {sample.row->opens_thinking, sample.row->settings->stop.continues_text})});
}

void GenerationRunner::Interrupt(bool save) {
  saves_interrupted_ = save;
  engine_.Interrupt();
}

}  // namespace chorus
