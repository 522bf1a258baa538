#include "tasks/generate/generation_runner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tasks/generate/reply_result.h"
#include "tasks/generate/reply_tools.h"
#include "tasks/generate/saved_tokens.h"
#include "tasks/results.h"
#include "util/status.h"

namespace chorus {
namespace {

// Fewer new tokens are cheaper to compute again than to record.
constexpr size_t kTokensWorthSaving = 16;

void AddScores(const PreparedRow& row, const Completion& completion, wire::Generation& out) {
  const LogprobLists& asked = row.settings->logprobs;
  out.set_lists_alternatives(asked.alternatives > 0);
  const auto& [logprobs, alternatives] = completion.scores;
  if (asked.generated || !logprobs.empty())
    PackScores(logprobs, alternatives, *out.mutable_scores());
  // A one-token prompt gets an empty list. A request that failed before its first step gets none.
  const TokenScores& prompt = completion.prompt_scores;
  if (!prompt.logprobs.empty() || (asked.prompt && completion.usage.prompt_tokens == 1))
    PackScores(prompt.logprobs, prompt.alternatives, *out.mutable_prompt_scores());
}

}  // namespace

wire::Result MakeGenerationResult(const PreparedRow& row, Completion completion,
                                  const TaskOptions& options, ResponseGuide* guide) {
  const ResponseOptions& response = options.response;
  wire::Generation made;
  if (response.transcript) made.set_whole_text(completion.text);
  ReadReply(row, guide, options, completion, made);
  wire::Result result =
      StartResult(row.input, completion.reason, completion.error, completion.usage);
  result.set_prompt_tokens(completion.usage.prompt_tokens);
  result.set_seconds(completion.seconds);
  wire::Generation& out = *result.mutable_generation() = std::move(made);
  out.set_chat(row.prompt.chat);
  if (row.options.ByteSizeLong() > 0) *out.mutable_options() = row.options;
  if (response.token_ids || row.shows_prompt_ids())
    SetIds(row.prompt.ids, *result.mutable_prompt_ids());
  if (!row.settings) return result;

  result.set_cut_by_default_length(completion.reason == FinishReason::kLength &&
                                   row.settings->default_length);
  out.set_continues_text(row.settings->stop.continues_text);
  out.set_stop_word(completion.stop_word);
  AddScores(row, completion, out);
  if (completion.routes.layers > 0) PackRoutes(completion.routes, 0, *out.mutable_routed_experts());
  if (response.token_ids || row.options.token_ids() || out.has_scores())
    SetIds(completion.tokens, *out.mutable_tokens());
  return result;
}

absl::Status GenerationRunner::Start(const wire::Task& task, const wire::Row& row) {
  if (last_row_ == nullptr || last_row_->input.index != row.index()) {
    ASSIGN_OR_RETURN(PreparedRow prepared, preparer_.Prepare(task.kind(), row));
    last_row_ = std::make_shared<const PreparedRow>(std::move(prepared));
  }
  if (!last_row_->settings) {
    Finish({last_row_, task.place(), task.sample()}, last_row_->refusal);
    return absl::OkStatus();
  }
  const StopRules& stop = last_row_->settings->stop;
  Request request = last_row_->MakeRequest(task.sample());
  Completion earlier = EarlierTokens(task, request);
  const auto entry = running_.emplace_hint(running_.end(), started_++,
                                           Sample{.row = last_row_,
                                                  .place = task.place(),
                                                  .number = task.sample(),
                                                  .saved_tokens = earlier.tokens.size()});
  Sample& sample = entry->second;
  if (const ReplyPlan& reply = last_row_->reply; reply.guide) {
    request.guide = sample.guide = std::make_shared<ResponseGuide>(
        *tools_.text.tokenizer, tools_.config.decoder.vocab_size, *reply.guide,
        reply.constraint ? tools_.replies->constraints().Get(*reply.constraint, reply.format)
                         : nullptr);
  }

  Session::Sink sink{[this, entry](Completion completion) {
    Finish(std::move(running_.extract(entry).mapped()), std::move(completion));
  }};
  if (last_row_->options.streams()) {
    sample.pieces = std::make_unique<PieceMaker>(*sample.row, tools_, sample.guide.get());
    sink.on_token = [this, &sample](TokenId /*token*/) { SendPiece(sample); };
  }
  const absl::StatusOr<RequestId> id =
      session_.Submit(std::move(request), stop, std::move(sink), std::move(earlier));
  if (id.ok()) {
    sample.id = *id;
  } else {
    Finish(std::move(running_.extract(entry).mapped()),
           {.error = std::string(id.status().message())});
  }
  return absl::OkStatus();
}

Completion GenerationRunner::EarlierTokens(const wire::Task& task, const Request& request) const {
  if (task.progress().empty()) return {};
  std::optional<SavedGeneration> saved = UnpackGeneration(task.progress());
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

void GenerationRunner::SendPiece(Sample& sample) {
  // Once it has ended, the token may be an end token or finish a stop word. The result has it.
  const Completion* so_far = session_.SoFar(sample.id);
  if (so_far == nullptr) return;
  wire::Piece piece = sample.pieces->Next(*so_far);
  piece.set_place(sample.place);
  if (!outbox_.stream(std::move(piece))) session_.Cancel(sample.id);
}

void GenerationRunner::Finish(Sample sample, Completion completion) {
  if (completion.reason == FinishReason::kInterrupted && !sample.cancelled) {
    if (saves_interrupted_) return Save(sample, completion);
    if (completion.tokens.empty()) return;
  }
  wire::Result result =
      MakeGenerationResult(*sample.row, std::move(completion), tools_.options, sample.guide.get());
  result.set_place(sample.place);
  result.set_sample(sample.number);
  if (tools_.options.response.transcript || sample.row->options.echo())
    result.mutable_generation()->set_prompt_text(tools_.prompts.TextOf(sample.row->prompt));
  outbox_.finish(std::move(result));
}

bool GenerationRunner::has_grammars_enough() const {
  return tools_.replies->constraints().is_full();
}

std::optional<int64_t> GenerationRunner::TakeBack() {
  for (const auto& [order, sample] : std::views::reverse(running_)) {
    if (session_.TakeBack(sample.id)) return running_.extract(int64_t{order}).mapped().place;
  }
  return std::nullopt;
}

void GenerationRunner::Cancel(const absl::flat_hash_set<int64_t>& places) {
  // Listed first, as cancelling changes `running_`.
  std::vector<RequestId> ids;
  for (Sample& sample : std::views::values(running_)) {
    if (!places.contains(sample.place)) continue;
    sample.cancelled = true;
    ids.push_back(sample.id);
  }
  for (const RequestId id : ids) session_.Cancel(id);
}

void GenerationRunner::SaveLongRows() {
  for (Sample& sample : std::views::values(running_)) {
    const Completion* so_far = session_.SoFar(sample.id);
    if (so_far != nullptr && so_far->tokens.size() >= sample.saved_tokens + kTokensWorthSaving)
      Save(sample, *so_far);
  }
}

void GenerationRunner::Save(Sample& sample, const Completion& so_far) {
  const size_t first = std::exchange(sample.saved_tokens, so_far.tokens.size());
  if (first == so_far.tokens.size()) return;
  const PreparedRow& row = *sample.row;
  wire::Progress progress;
  progress.set_place(sample.place);
  progress.set_first_token(static_cast<int32_t>(first));
  progress.set_end_token(static_cast<int32_t>(so_far.tokens.size()));
  progress.set_bytes(PackGeneration(so_far, first, row.prompt.ids,
                                    tools_.options.response.token_ids,
                                    {row.reply.opens_thinking, row.settings->stop.continues_text}));
  outbox_.save(std::move(progress));
}

}  // namespace chorus
