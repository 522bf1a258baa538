#include "library/chorus/llm.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <exception>
#include <map>
#include <utility>

#include "library/translate.h"
#include "tasks/results.h"
#include "tasks/row_packer.h"
#include "tasks/task_runner.h"
#include "util/digest.h"
#include "util/display.h"
#include "util/status.h"
#include "util/ticker.h"

namespace chorus {
namespace {

// MPI cannot cancel a collective. One that this process gave up on stays pending, and any later
// call to MPI, by any LLM, could complete it into memory that has been freed.
std::atomic<bool> collective_abandoned = false;

void RefuseIfAbandoned() {
  if (collective_abandoned)
    throw LLM::Error("a rank failed or timed out earlier, so this process cannot use MPI again");
}

std::unique_ptr<World> JoinWorld(const LLM::Options& options) {
  RefuseIfAbandoned();
  // The ranks need a working timeout even to agree that this one is wrong.
  const double minutes = CheckTimeout(options).ok() ? options.distributed_timeout_minutes
                                                    : LLM::Options().distributed_timeout_minutes;
  absl::StatusOr<std::unique_ptr<World>> world = World::Join(60 * minutes, MpiEnd::kAtExit);
  if (!world.ok()) throw LLM::Error(std::string(world.status().message()));
  return *std::move(world);
}

// Any request may ask for its response's log-probabilities, and none is wrapped as a chat.
TaskOptions TaskOptionsOfLibrary() {
  return {.prompt = {.chat = false},
          .sampling = {.return_log_probs = true, .skip_prompt_log_probs = true},
          .response = {.token_ids = true, .splits_constrained = true}};
}

void PrintNotice(std::string_view text) {
  std::fprintf(stderr, "chorus: notice: %s\n", Printable(text).c_str());
}

// Gives the program's callback the thinking and then the answer of each response, as they come.
class TextRelay {
 public:
  // Both outlive it. What `on_text` throws goes to `thrown`, and it is not called again.
  TextRelay(const LLM::OnText& on_text, std::exception_ptr& thrown)
      : on_text_(on_text), thrown_(thrown) {}

  // False if the request is to be cancelled.
  bool Pass(const wire::Piece& piece) {
    Given& given = given_[piece.place()];
    given.reasoning_bytes += piece.reasoning().size();
    given.answer_bytes += piece.answer().size();
    given.cancelled = !Give(piece.place(), piece.reasoning() + piece.answer());
    return !given.cancelled;
  }

  void Finish(const wire::Result& result) {
    const Given given = given_[result.place()];
    given_.erase(result.place());
    const auto rest = [](std::string_view text, size_t bytes) {
      return text.substr(std::min(bytes, text.size()));
    };
    const wire::Generation& made = result.generation();
    if (given.cancelled) return;
    Give(result.place(), absl::StrCat(rest(made.reasoning(), given.reasoning_bytes),
                                      rest(made.answer(), given.answer_bytes)));
  }

 private:
  struct Given {
    size_t reasoning_bytes = 0;
    size_t answer_bytes = 0;
    bool cancelled = false;
  };

  bool Give(int64_t place, std::string_view text) {
    try {
      return !thrown_ && (text.empty() || on_text_(place, text));
    } catch (...) {
      thrown_ = std::current_exception();
      return false;
    }
  }

  const LLM::OnText& on_text_;
  std::exception_ptr& thrown_;
  std::map<int64_t, Given> given_;  // by place
};

}  // namespace

class LLM::Impl {
 public:
  explicit Impl(const Options& options)
      : world_(JoinWorld(options)),
        console_(all().rank() > 0    ? nullptr
                 : options.on_notice ? options.on_notice
                                     : PrintNotice) {
    absl::StatusOr<SessionOptions> session = ToSessionOptions(options);
    ThrowIfError(AgreeOnStatus(all(), session.status()));
    ThrowIfError(
        CheckSameOnAllRanks(DigestOfSharedOptions(options),
                            "the ranks gave different options for the model or its layout"));
    session->engine.on_stuck = options.on_notice ? options.on_notice : PrintNotice;
    session_ = ValueOrThrow(Session::Open(
        *session,
        [this](const ModelConfig& config) { return LimitsFor(wire::kGenerate, tasks_, config); },
        *world_, console_));
    for (const std::string& notice : session_->setup().config.notices) console_.Notice(notice);
    if (session_->setup().leads()) tools_.emplace(tasks_, session_->setup(), console_);
  }

  Communicator& all() const { return world_->all(); }

  std::vector<Response> Generate(const std::vector<Request>& requests, const OnText& on_text) {
    RefuseIfAbandoned();
    if (busy_) {
      throw Error("Generate was called from within on_text, or after a device or a rank failed");
    }
    ThrowIfError(CheckSameRequests(requests));
    busy_ = true;
    std::vector<wire::Result> mine;
    std::exception_ptr thrown;
    ThrowIfError(tools_ ? Lead(requests, on_text, mine, thrown) : session_->Follow());
    std::vector<Response> responses = ValueOrThrow(Gather(mine, requests.size()));
    requests_so_far_ += std::ssize(requests);
    busy_ = false;
    if (thrown) std::rethrow_exception(thrown);
    return responses;
  }

 private:
  void ThrowIfError(const absl::Status& status) const {
    if (status.ok()) return;
    if (absl::IsAborted(status) && all().size() > 1) collective_abandoned = true;
    throw Error(std::string(status.message()));
  }

  template <typename T>
  T ValueOrThrow(absl::StatusOr<T> value) const {
    ThrowIfError(value.status());
    return *std::move(value);
  }

  absl::Status CheckSameOnAllRanks(uint64_t digest, std::string_view problem) const {
    ASSIGN_OR_RETURN(const std::vector<uint64_t> digests, AllGatherValue(all(), digest));
    return std::ranges::count(digests, digest) == all().size() ? absl::OkStatus()
                                                               : Invalid(problem);
  }

  // Otherwise a rank would take the answer to another prompt for its own.
  absl::Status CheckSameRequests(const std::vector<Request>& requests) const {
    if (all().size() == 1) return absl::OkStatus();
    uint64_t digest = 0;
    for (const Request& request : requests) digest = Digest(ToCbor(ToRow(request).columns), digest);
    return CheckSameOnAllRanks(
        digest, "the ranks gave Generate different requests; each must give all of them");
  }

  // Runs this replica's share. Once `on_text` has thrown, the rest of that share is cancelled.
  absl::Status Lead(const std::vector<Request>& requests, const OnText& on_text,
                    std::vector<wire::Result>& mine, std::exception_ptr& thrown) {
    TextRelay relay(on_text, thrown);
    const TaskOutbox outbox{.finish =
                                [&](wire::Result result) {
                                  if (on_text) relay.Finish(result);
                                  mine.push_back(std::move(result));
                                },
                            .stream = [&](const wire::Piece& piece) { return relay.Pass(piece); }};
    TaskRunner runner(*tools_, *session_, outbox);
    const RowPacker packer(wire::kGenerate, *tools_);
    const SessionSetup& setup = session_->setup();
    for (size_t next = setup.replica(); !thrown;) {
      for (; next < requests.size() && runner.has_room(); next += setup.replicas()) {
        // The index chooses the random numbers, as if all calls' requests were the rows of one
        // file.
        Row row = ToRow(requests[next]);
        row.index = requests_so_far_ + static_cast<int64_t>(next);
        row.origin = absl::StrCat("request ", next);
        wire::Task task;
        task.set_place(static_cast<int64_t>(next));
        wire::Row packed = packer.Pack(row);
        packed.mutable_options()->set_streams(on_text != nullptr);
        RETURN_IF_ERROR(runner.Start(task, packed));
      }
      if (next >= requests.size() && session_->idle()) break;
      RETURN_IF_ERROR(session_->Step());
    }
    runner.Interrupt(/*save=*/false);  // those that a callback's exception has left
    return session_->Dismiss();
  }

  absl::StatusOr<std::vector<Response>> Gather(const std::vector<wire::Result>& mine,
                                               size_t count) const {
    // Another replica may need much longer for its share, which must not cost the finished
    // responses.
    std::jthread patience;
    if (session_->setup().replicas() > 1)
      patience = StartTicker(std::chrono::milliseconds(100), [this] { world_->RenewWaits(); });
    std::vector<Response> responses(
        count, {.finish_reason = std::string(NameOf(FinishReason::kInterrupted))});
    for (const int lead : session_->setup().mesh->Group(Axis::kData, 0)) {
      // A result at a time, as a message holds at most 2 GiB.
      size_t results = mine.size();
      RETURN_IF_ERROR(all().Broadcast(BytesOfValue(results), lead));
      for (size_t i = 0; i < results; ++i) {
        std::string bytes = lead == all().rank() ? mine[i].SerializeAsString() : "";
        RETURN_IF_ERROR(BroadcastString(all(), bytes, lead));
        wire::Result result;
        if (!result.ParseFromString(bytes)) return absl::DataLossError("a response is damaged");
        responses.at(result.place()) = ToResponse(result);
      }
    }
    return responses;
  }

  std::unique_ptr<World> world_;
  Console console_;
  const TaskOptions tasks_ = TaskOptionsOfLibrary();
  std::unique_ptr<Session> session_;
  std::optional<TaskTools> tools_;  // on a lead
  int64_t requests_so_far_ = 0;
  bool busy_ = false;  // and for ever, once the ranks may be out of step
};

LLM::LLM(const Options& options) : impl_(std::make_unique<Impl>(options)) {}
LLM::LLM(LLM&&) noexcept = default;
LLM& LLM::operator=(LLM&&) noexcept = default;
LLM::~LLM() = default;

std::vector<LLM::Response> LLM::Generate(const std::vector<Request>& requests,
                                         const OnText& on_text) {
  return impl_->Generate(requests, on_text);
}

int LLM::rank() const { return impl_->all().rank(); }
int LLM::ranks() const { return impl_->all().size(); }

}  // namespace chorus
