#include "session/session.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/engine/warm_up.h"
#include "session/cache_size.h"
#include "session/loader.h"
#include "util/catching.h"
#include "util/status.h"

namespace chorus {
namespace {

absl::Status CheckTokens(std::span<const TokenId> tokens, int vocab_size) {
  for (const TokenId id : tokens) {
    if (id < 0 || id >= vocab_size)
      return Invalid("token id ", id, " is outside the vocabulary of ", vocab_size);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Open(const SessionOptions& options,
                                                       ChooseLimits limits, World& world,
                                                       Console& console) {
  return Catching([&]() -> absl::StatusOr<std::unique_ptr<Session>> {
    SessionLoader loader(options, world, console);
    RETURN_IF_ERROR(loader.OpenDevice());
    RETURN_IF_ERROR(loader.ReadModel(options.model));
    RETURN_IF_ERROR(loader.ChooseSizes(limits(loader.setup().config)));
    RETURN_IF_ERROR(loader.LoadWeights());
    RETURN_IF_ERROR(loader.AllocateCache());
    return loader.Finish();
  });
}

absl::StatusOr<std::unique_ptr<Session>> Session::LoadWeights(std::shared_ptr<SessionSetup> setup,
                                                              const Checkpoint& checkpoint) {
  DecoderOptions decoder = setup->sizes.decoder;
  decoder.deterministic = setup->device.deterministic;
  decoder.loading_threads = setup->device.host_threads;
  decoder.stage = setup->mesh->Coordinate(Axis::kPipeline, setup->rank);
  decoder.expert_groups = {setup->experts.devices.get(), setup->expert_tensor.devices.get(),
                           setup->sends_parcels ? setup->experts.hosts.get() : nullptr};
  ASSIGN_OR_RETURN(auto model, LoadDecoder(setup->config.decoder, decoder, checkpoint,
                                           *setup->device.backend, *setup->tensor.devices));
  std::unique_ptr<Session> session(new Session(std::move(setup)));
  session->model_ = std::move(model);
  return session;
}

std::vector<CacheNeed> Session::CacheNeeds() const {
  return NeedsOf(model_->CacheSpecs(), *setup_->device.backend, setup_->sizes.executor.block_size);
}

absl::Status Session::FitCache(std::optional<double> asked_gb, Console& console,
                               ExecutorOptions& sizes) const {
  const Backend& backend = *setup_->device.backend;
  return SizeCache({backend, *model_, *setup_->replica_hosts, backend.defaults().dedicated_memory,
                    asked_gb, console},
                   sizes);
}

absl::Status Session::AllocateCache(const ExecutorOptions& sizes) {
  SessionSetup& setup = *setup_;
  setup.sizes.TakeCacheSizes(sizes);
  ASSIGN_OR_RETURN(executor_,
                   Executor::Create(sizes, *setup.device.backend, *model_,
                                    {*setup.tensor.hosts, *setup.pipeline.hosts,
                                     *setup.pipeline.devices, setup.cohort_leads.get()}));
  if (setup.text.tokenizer == nullptr) return absl::OkStatus();
  // Events are queued until the engine returns, since a sink may call back into the engine.
  engine_.emplace(
      setup.sizes.scheduling, *executor_, *setup.text.tokenizer,
      [this](RequestId id, Completion completion) {
        events_.push_back({id, kNoToken, std::make_unique<Completion>(std::move(completion))});
      },
      [this](RequestId id, TokenId token) { events_.push_back({id, token}); });
  return absl::OkStatus();
}

absl::Status Session::CheckLeads() const {
  return engine_ ? absl::OkStatus()
                 : absl::FailedPreconditionError("this rank is not its replica's lead");
}

absl::Status Session::CheckCanRun() const {
  if (can_run()) return absl::OkStatus();
  if (!has_weights_) {
    return absl::FailedPreconditionError(
        "the model has no weights, as their last update failed half-way; update them again");
  }
  const char* part = weights_released_ ? "the weights" : "the KV cache";
  return absl::FailedPreconditionError(absl::StrCat(
      "the memory of ", part, weights_released_ && cache_released_ ? " and the KV cache" : "",
      " is released; resume it first"));
}

absl::Status Session::Check(const Request& request) const {
  RETURN_IF_ERROR(failure_);
  RETURN_IF_ERROR(CheckLeads());
  RETURN_IF_ERROR(CheckCanRun());
  const ExecutorOptions& limits = setup_->sizes.executor;
  const int64_t length = std::ssize(request.prompt);
  if (length == 0) return Invalid("the prompt is empty");
  RETURN_IF_ERROR(CheckTokens(request.prompt, setup_->config.decoder.vocab_size));
  RETURN_IF_ERROR(CheckTokens(request.candidates, setup_->config.decoder.vocab_size));
  if (request.max_new_tokens < 0 || request.scored_prompt_tokens < 0 ||
      request.scored_prompt_tokens >= length) {
    return Invalid("the request asks for ", request.max_new_tokens, " new tokens and ",
                   request.scored_prompt_tokens, " scored ones, after a prompt of ", length);
  }
  // The last token is never an input, and so needs no room.
  const int64_t tokens = length + (request.candidates.empty() ? request.max_new_tokens : 1);
  if (tokens - 1 > limits.max_sequence_length) {
    return absl::OutOfRangeError(absl::StrCat("the prompt and the response would have ", tokens,
                                              " tokens, and the context is ",
                                              limits.max_sequence_length));
  }
  if (request.alternatives > limits.max_alternatives) {
    return Invalid("the request lists ", request.alternatives, " alternatives, and the limit is ",
                   limits.max_alternatives);
  }
  if (std::ssize(request.bans.tokens) > limits.max_bans) {
    return Invalid("the request rules out ", request.bans.tokens.size(),
                   " tokens, and the limit is ", limits.max_bans);
  }
  if (std::ssize(request.biases) > limits.max_biases) {
    return Invalid("the request has biases for ", request.biases.size(),
                   " tokens, and the limit is ", limits.max_biases);
  }
  for (const LogitBias& entry : request.biases)
    RETURN_IF_ERROR(CheckTokens({&entry.token, 1}, setup_->config.decoder.vocab_size));
  if (request.guide != nullptr && (limits.max_masks == 0 || !request.candidates.empty()))
    return Invalid(
        "a guide needs a request that generates, and a session that was opened for guides");
  if (request.routed_experts && !setup_->sizes.decoder.records_routes)
    return Invalid(
        "routed experts are recorded only if chorus is started with --return-routed-experts");
  if (request.routed_experts && !request.candidates.empty())
    return Invalid("a request that scores candidates cannot have routed experts");
  return absl::OkStatus();
}

absl::StatusOr<RequestId> Session::Submit(Request request, StopRules rules, Sink sink,
                                          Completion earlier) {
  RETURN_IF_ERROR(Check(request));
  const RequestId id = next_id_++;
  request.streams = sink.on_token != nullptr;
  sinks_[id] = std::move(sink);
  engine_->Add(id, std::move(request), std::move(rules), std::move(earlier));
  return id;
}

bool Session::Cancel(RequestId id) {
  if (!engine_ || !engine_->Cancel(id)) return false;
  CallSinks();
  return true;
}

void Session::CancelAll() {
  if (engine_) engine_->CancelAll();
  CallSinks();
}

void Session::DropAll() {
  if (engine_) engine_->CancelAll();
  events_.clear();
  sinks_.clear();
}

bool Session::TakeBack(RequestId id) {
  return engine_ && engine_->TakeBack(id) && sinks_.erase(id) > 0;
}

void Session::CallSinks() {
  // In a nested call from a sink, leave the new events to the loop of the outer call.
  if (std::exchange(in_sink_, true)) return;
  const absl::Cleanup leave = [this] { in_sink_ = false; };
  while (!events_.empty()) {
    const Event event = std::move(events_.front());
    events_.pop_front();
    if (event.completion != nullptr) {
      sinks_.extract(event.id).mapped().on_finish(std::move(*event.completion));
      continue;
    }
    sinks_.at(event.id).on_token(event.token);
  }
}

absl::Status Session::Guarded(absl::FunctionRef<absl::Status()> work) {
  if (failure_.ok()) failure_ = Catching(work);
  return failure_;
}

absl::Status Session::Step() {
  RETURN_IF_ERROR(CheckLeads());
  CallSinks();  // for requests that ended during Submit
  absl::Status status =
      Guarded([this] { return can_run() ? engine_->Step() : executor_->RunEmptyStep(); });
  status.Update(CheckCanRun());
  CallSinks();
  return status;
}

absl::Status Session::WarmUp() {
  RETURN_IF_ERROR(CheckLeads());
  RETURN_IF_ERROR(CheckCanRun());
  return Guarded([this] {
    return chorus::WarmUp(*executor_, setup_->sizes.executor, *setup_->device.backend);
  });
}

absl::Status Session::Follow() {
  return Guarded([this] { return executor_->Follow(); });
}

absl::Status Session::Dismiss() {
  RETURN_IF_ERROR(CheckLeads());
  return Guarded([this] { return engine_->Dismiss(); });
}

}  // namespace chorus
