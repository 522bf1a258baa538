#include "session/self_check/link_trials.h"

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "runtime/check/workbench.h"
#include "session/self_check/row_pattern.h"
#include "util/status.h"

namespace chorus::doctor {
namespace {

// A trial takes milliseconds. Ranks that have finished wait for the others under the job's timeout,
// so a trial must give up well before that.
constexpr double kTrialSeconds = 30;
constexpr double kShareOfTimeout = 0.1;
// A back end queues a graph's first step as usual, records the second, and replays the third.
constexpr int kGraphTurns = 3;

// Two of these add up to a whole number that is exact in any dtype.
float SmallNumber(uint64_t key, int64_t row, int64_t column) {
  return static_cast<float>(1 + MixKey(MixKey(key, row), column) % 127);
}

// Like AgreeOnStatus, but also for kAborted, which normally makes a rank leave without the others.
absl::Status AgreeEvenIfAborted(Communicator& hosts, const absl::Status& mine) {
  return AgreeOnStatus(hosts, absl::IsAborted(mine) ? absl::InternalError(mine.message()) : mine);
}

// Declare this after a trial's buffers. Freeing a buffer would block for ever behind a hung
// collective, whereas Finish times out and aborts it.
auto FinishOnReturn(Backend& backend) {
  return absl::Cleanup([&backend] { backend.Finish().IgnoreError(); });
}

// All-reduces one row and many rows, which use different kernels, in a graph and then at full size.
absl::Status SumInWindow(const LinkSetup& setup, std::span<std::byte> window) {
  Backend& backend = setup.backend;
  const int ranks = setup.tensor.size();
  TensorParallel parallel(backend, setup.tensor, /*exact=*/false, /*split_tokens=*/false, {window});
  const int64_t rows = parallel.PaddedTokens(setup.tokens);
  RETURN_IF_ERROR(backend.Reserve({.tokens = 1}));
  RETURN_IF_ERROR(parallel.Reserve(rows, {setup.hidden}, backend.activation_dtype()));
  ASSIGN_OR_RETURN(const OwnedTensor first, parallel.AllocateSums(rows, setup.hidden));
  ASSIGN_OR_RETURN(const OwnedTensor second, parallel.AllocateSums(rows, setup.hidden));
  const auto finish = FinishOnReturn(backend);

  absl::Status first_error;  // no early return: the other ranks need this one in every turn
  for (int turn = 0; turn <= kGraphTurns; ++turn) {
    const bool replayed = turn < kGraphTurns;
    const Tensor many = replayed ? first.FirstRows(setup.graph_tokens) : second.FirstRows(rows);
    const Tensor one = (replayed ? second : first).FirstRows(1);
    // Two ranks add to each value, so that the sum is exact in any order.
    const auto addend = [&](int64_t phase, int64_t column) {
      const bool mine = (phase + column + setup.tensor.rank()) % ranks < 2;
      return mine ? SmallNumber(turn, phase, column) : 0;
    };
    const auto sum = [&](int64_t phase, int64_t column) {
      return 2 * SmallNumber(turn, phase, column);
    };
    const auto queue = [&] {
      RETURN_IF_ERROR(parallel.Sum(one));
      RETURN_IF_ERROR(parallel.Sum(many));
      if (setup.experts == 0) return absl::OkStatus();
      // A layer of experts also gathers into the window.
      backend.Copy(many.Rows(parallel.MyPiece(many.rows)).bytes(), parallel.PiecePart(many).data);
      backend.Zero(many.bytes());
      return parallel.JoinPieces(many);
    };
    for (const Tensor& tensor : {one, many}) WritePattern(backend, tensor, addend);
    RETURN_IF_ERROR(replayed ? backend.Replay(queue) : queue());
    for (const Tensor& tensor : {one, many}) {
      first_error.Update(Annotate(ExpectPattern(backend, tensor, {0, tensor.rows}, sum),
                                  replayed ? "an all-reduce in a graph" : "an all-reduce"));
    }
  }
  return first_error;
}

// Tests a projection that overlaps its collective. Each token's input is 1 in two columns, on two
// ranks, and 0 elsewhere, so each output is the sum of two known weights.
absl::Status ProjectInHalves(const LinkSetup& setup, const TensorLinks& links) {
  Backend& backend = setup.backend;
  const DType dtype = backend.activation_dtype();
  TensorParallel parallel(backend, setup.tensor, setup.exact, setup.split_tokens, links);
  const SplitAxis inputs{setup.tensor.size(), 16};
  const int64_t rows = parallel.PaddedTokens(setup.tokens);
  const auto picked = [&](int64_t phase, int which) {
    return (phase + which * inputs.unit_size) % inputs.size();
  };
  RETURN_IF_ERROR(backend.Reserve({.tokens = setup.tokens, .linear_inputs = inputs.size()}));
  RETURN_IF_ERROR(parallel.Reserve(rows, inputs, dtype));
  RETURN_IF_ERROR(parallel.Reserve(rows, {setup.hidden}, dtype));
  ASSIGN_OR_RETURN(const OwnedTensor all_inputs, backend.AllocateActivations(rows, inputs.size()));
  ASSIGN_OR_RETURN(const OwnedTensor sums, parallel.AllocateSums(rows, setup.hidden));

  const MatrixShare share = parallel.ProjectionShare(setup.hidden, inputs);
  check::Values weights;
  for (int64_t row = share.rows.begin; row < share.rows.end; ++row) {
    for (int64_t column = share.columns.begin; column < share.columns.end; ++column) {
      weights.push_back(SmallNumber(0, row, column));
    }
  }
  ASSIGN_OR_RETURN(const Matrix weight,
                   check::Workbench(backend).PutMatrix(
                       weights, {share.rows.size(), share.columns.size(), dtype}));
  const auto finish = FinishOnReturn(backend);

  const Tensor input = all_inputs.FirstRows(setup.tokens);
  const Tensor output = sums.FirstRows(setup.tokens);
  WritePattern(backend, parallel.Part(input, inputs), [&](int64_t phase, int64_t column) {
    column += parallel.Mine(inputs).begin;
    return column == picked(phase, 0) || column == picked(phase, 1) ? 1.0F : 0.0F;
  });
  backend.Zero(sums.bytes());
  RETURN_IF_ERROR(parallel.Project({.input = input, .weight = &weight, .output = output}, inputs));
  parallel.AwaitSums();
  const auto expected = [&](int64_t phase, int64_t column) {
    return SmallNumber(0, column, picked(phase, 0)) + SmallNumber(0, column, picked(phase, 1));
  };
  return Annotate(ExpectPattern(backend, output, parallel.MyTokens(setup.tokens), expected),
                  "a projection");
}

// Tests a layer whose experts return their inputs unchanged. Ranks have different token counts.
class ExpertTrial {
 public:
  ExpertTrial(const LinkSetup& setup, ExpertGroups groups)
      : setup_(setup),
        backend_(setup.backend),
        all_(*groups.all),
        parallel_(backend_, groups, setup.exact, setup.registered),
        most_tokens_(CeilDiv(setup.tokens, setup.tensor.size())),
        tokens_(most_tokens_ / (1 + all_.rank() % 3)) {}

  absl::Status Run() {
    const auto finish = FinishOnReturn(backend_);
    // BeginLayer is a host collective, so either all ranks reach it or none may.
    RETURN_IF_ERROR(AgreeEvenIfAborted(*setup_.expert_groups.hosts, Prepare()));
    const std::span<const Route> routes = routes_.as<Route>();
    ASSIGN_OR_RETURN(const int64_t size, parallel_.BeginLayer(routes, tokens_, /*replayed=*/false));
    for (int64_t first = 0; first < most_tokens_; first += size) {
      const Range round{first, std::min(first + size, most_tokens_)};
      const Range real{std::min(round.begin, tokens_), std::min(round.end, tokens_)};
      ASSIGN_OR_RETURN(const auto visitors, parallel_.Dispatch(round, inputs_.Rows(real)));
      if (!visitors.routes.empty()) ReturnInputs(visitors);
      RETURN_IF_ERROR(parallel_.Combine(
          visitors,
          {.routes = routes.subspan(real.begin * setup_.top_k, real.size() * setup_.top_k),
           .experts = parallel_.MyExperts(setup_.experts),
           .output = outputs_.Rows(real)}));
    }
    // NCCL allocates at two ranks' first message. Trigger that before the KV cache is sized.
    if (parallel_.plans_on_host()) {
      const std::span<std::byte> bytes = greetings_.as<std::byte>();
      RETURN_IF_ERROR(all_.AllToAll(bytes.first(all_.size()), bytes.last(all_.size())));
    }
    const auto copies = static_cast<float>(std::min(setup_.top_k, 2) * AddendsOfARoute());
    const auto expected = [&](int64_t phase, int64_t column) {
      return copies * Input(phase, column);
    };
    return Annotate(ExpectPattern(backend_, outputs_, {0, tokens_}, expected),
                    "a layer of experts");
  }

 private:
  // 1 or 2, so that the sums of many ranks are exact too.
  float Input(int64_t phase, int64_t column) const {
    return static_cast<float>(1 + MixKey(MixKey(all_.rank(), phase), column) % 2);
  }

  // How many ranks return a route's whole input here, where real experts would return partial sums.
  int AddendsOfARoute() const {
    const Communicator* tensor = setup_.expert_groups.tensor;
    const int sharers = tensor != nullptr ? tensor->size() : 1;
    if (!setup_.exact) return sharers;
    return parallel_.plans_on_host() ? 1 : all_.size() / sharers;
  }

  absl::Status Prepare() {
    const int top_k = setup_.top_k;
    const int64_t hidden = setup_.hidden;
    RETURN_IF_ERROR(parallel_.Reserve(setup_.tokens, most_tokens_, setup_.experts, top_k, hidden));
    const int64_t visits = parallel_.most_visits();
    ASSIGN_OR_RETURN(inputs_, backend_.AllocateActivations(most_tokens_, hidden));
    ASSIGN_OR_RETURN(outputs_, backend_.AllocateActivations(tokens_, hidden));
    ASSIGN_OR_RETURN(arrived_,
                     backend_.AllocateActivations(setup_.exact ? visits : visits / top_k, hidden));
    ASSIGN_OR_RETURN(routes_, backend_.Allocate(most_tokens_ * top_k * sizeof(Route)));
    ASSIGN_OR_RETURN(input_rows_, backend_.Allocate(visits * sizeof(int32_t)));
    ASSIGN_OR_RETURN(greetings_, backend_.Allocate(size_t{2} * all_.size()));
    backend_.Zero(greetings_.as<std::byte>());
    backend_.Zero(outputs_.bytes());
    WritePattern(backend_, inputs_,
                 [&](int64_t phase, int64_t column) { return Input(phase, column); });

    // Two of a token's routes have a weight of 1, and the others of 0.
    std::vector<Route> routes(most_tokens_ * top_k, {kNoExpert, 0});
    for (int64_t token = 0; token < tokens_; ++token) {
      const auto first = static_cast<int>(MixKey(all_.rank(), token) % setup_.experts);
      for (int choice = 0; choice < top_k; ++choice) {
        routes[token * top_k + choice] = {
            (first + choice * (setup_.experts / top_k)) % setup_.experts,
            (token + choice) % top_k < 2 ? 1.0F : 0.0F};
      }
    }
    backend_.Upload(std::as_bytes(std::span(routes)), routes_.data());
    return backend_.Finish();
  }

  void ReturnInputs(const ExpertParallel::Visitors& visitors) {
    std::vector<int32_t> rows(visitors.routes.size());
    for (int32_t route = 0; route < std::ssize(rows); ++route) {
      rows[route] = route / visitors.routes_per_input;
    }
    backend_.Upload(std::as_bytes(std::span(rows)), input_rows_.data());
    backend_.Copy(visitors.inputs.bytes(), arrived_.data);  // the results may overwrite them
    const Range columns = parallel_.within().ProjectionShare(setup_.hidden, {1}).rows;
    backend_.SumRows({arrived_.Columns(columns), input_rows_.as<int32_t>().first(rows.size()),
                      parallel_.Results(visitors)});
  }

  const LinkSetup& setup_;
  Backend& backend_;
  Communicator& all_;
  ExpertParallel parallel_;
  int64_t most_tokens_;
  int64_t tokens_;
  OwnedTensor inputs_;
  OwnedTensor outputs_;
  OwnedTensor arrived_;
  Buffer routes_;
  Buffer input_rows_;
  Buffer greetings_;
};

// Steps of two sizes pass through one buffer on each stage, with a graph between receive and send.
absl::Status RelaySteps(const LinkSetup& setup, bool queue_ahead) {
  Backend& backend = setup.backend;
  const int stage = setup.pipeline.rank();
  RETURN_IF_ERROR(backend.Reserve({.tokens = 1}));
  ASSIGN_OR_RETURN(const OwnedTensor hidden,
                   backend.AllocateActivations(setup.tokens, setup.hidden));
  ASSIGN_OR_RETURN(const OwnedTensor seen, backend.AllocateActivations(setup.tokens, setup.hidden));
  std::array<OwnedTensor, kGraphTurns> steps;
  for (int turn = 0; turn < kGraphTurns; ++turn) {
    const int64_t rows = turn == 1 ? setup.graph_tokens : setup.tokens;
    ASSIGN_OR_RETURN(steps[turn], backend.AllocateActivations(rows, setup.hidden));
  }
  const auto finish = FinishOnReturn(backend);

  const auto pattern_of = [](int turn) {
    return [turn](int64_t phase, int64_t column) { return SmallNumber(turn, phase, column); };
  };
  for (int turn = 0; turn < kGraphTurns && stage == 0; ++turn) {
    WritePattern(backend, steps[turn], pattern_of(turn));
  }
  for (const Tensor& step : steps) {
    const std::span<std::byte> bytes = hidden.FirstRows(step.rows).bytes();
    if (stage == 0) backend.Copy(step.bytes(), hidden.data);
    if (stage > 0) RETURN_IF_ERROR(setup.pipeline.Receive(bytes, stage - 1));
    RETURN_IF_ERROR(backend.Replay([&] {
      backend.Copy(hidden.bytes(), seen.data);
      return absl::OkStatus();
    }));
    backend.Copy(seen.FirstRows(step.rows).bytes(), step.data);
    if (stage + 1 < setup.pipeline.size()) RETURN_IF_ERROR(setup.pipeline.Send(bytes, stage + 1));
    if (stage > 0 && !queue_ahead) RETURN_IF_ERROR(backend.Finish());
  }
  for (int turn = 0; turn < kGraphTurns; ++turn) {
    const Tensor& step = steps[turn];
    RETURN_IF_ERROR(
        Annotate(ExpectPattern(backend, step, {0, step.rows}, pattern_of(turn)), "hidden states"));
  }
  return absl::OkStatus();
}

absl::Status RunTrial(Link link, bool with_link, const LinkSetup& setup, const Buffer& window) {
  switch (link) {
    case Link::kWindow:
      return SumInWindow(setup, window.as<std::byte>());
    case Link::kOverlap:
      return ProjectInHalves(setup, {window.as<std::byte>(), with_link ? setup.overlap_rows : 0});
    case Link::kParcels: {
      ExpertGroups groups = setup.expert_groups;
      if (!with_link) groups.hosts = nullptr;
      return ExpertTrial(setup, groups).Run();
    }
    case Link::kQueueAhead:
      return RelaySteps(setup, with_link);
  }
  return absl::OkStatus();
}

Patience PatienceFor(Link link, double timeout_seconds) {
  const double seconds = std::min(kTrialSeconds, kShareOfTimeout * timeout_seconds);
  // Some releases of NCCL cannot abort a kernel in a window. The job then dies with this message.
  const char* remedy = link == Link::kWindow ? " (NCCL_WIN_ENABLE=0 turns windows off)" : "";
  return {seconds, absl::StrCat("the self-check of ", NameOfLink(link), " waited ", seconds,
                                " s for another rank's GPU", remedy)};
}

// Agrees on a trial's result. A failure disconnects all groups, which may be faulty or hung.
absl::StatusOr<LinkVerdict> Judge(const LinkSetup& setup, const absl::Status& mine, bool failed) {
  ASSIGN_OR_RETURN(const auto failures, AllGatherValue(setup.hosts, failed ? 1 : 0));
  LinkVerdict verdict{.failed = std::ranges::count(failures, 1) > 0};
  verdict.problem =
      AgreeEvenIfAborted(setup.hosts, failed == verdict.failed ? mine : absl::OkStatus());
  if (absl::IsAborted(verdict.problem)) return verdict.problem;
  if (verdict.failed) {
    RETURN_IF_ERROR(AgreeEvenIfAborted(
        setup.hosts, Annotate(setup.backend.Disconnect(), verdict.problem.message())));
  }
  return verdict;
}

}  // namespace

std::string_view NameOfLink(Link link) {
  constexpr std::array<std::string_view, kLinks.size()> kNames = {
      "symmetric windows", "overlapped collectives", "direct sends to experts",
      "queueing ahead in later stages"};
  return kNames[static_cast<size_t>(link)];
}

bool LinkSetup::HasUseFor(Link link) const {
  switch (link) {
    case Link::kWindow:
      return tensor.size() > 1 && !exact && !split_tokens;  // else no layer has an all-reduce
    case Link::kOverlap:
      return tensor.size() > 1;
    case Link::kParcels:
      return expert_groups.all != nullptr;
    case Link::kQueueAhead:
      return pipeline.size() > 1;
  }
  return false;
}

absl::StatusOr<LinkVerdict> TryLink(Link link, const LinkSetup& setup, Buffer& window) {
  Backend& backend = setup.backend;
  if (link == Link::kWindow) {
    absl::StatusOr<Buffer> allocated = backend.AllocateWindow(
        TensorParallel::WindowBytes(setup.tokens, setup.hidden, backend.activation_dtype(),
                                    setup.tensor.size()),
        setup.tensor);
    ASSIGN_OR_RETURN(LinkVerdict verdict,
                     Judge(setup, allocated.status(), absl::IsAborted(allocated.status())));
    if (!verdict.problem.ok()) return verdict;
    window = *std::move(allocated);
  }
  backend.LimitWaits(PatienceFor(link, setup.timeout_seconds));
  const absl::Status mine = RunTrial(link, /*with_link=*/true, setup, window);
  backend.LimitWaits(std::nullopt);
  ASSIGN_OR_RETURN(LinkVerdict verdict, Judge(setup, mine, !mine.ok()));
  if (verdict.failed) window = {};
  return verdict;
}

absl::Status CheckWithout(Link link, const LinkSetup& setup, const Buffer& window) {
  const absl::Status mine =
      Annotate(RunTrial(link, /*with_link=*/false, setup, window),
               absl::StrCat("the self-check failed even without ", NameOfLink(link)));
  if (absl::IsResourceExhausted(mine)) {
    return absl::AbortedError(absl::StrCat(mine.message(), "; lower --max-batch-tokens"));
  }
  // After any error other than wrong values, the other ranks are left waiting.
  if (!mine.ok() && !absl::IsDataLoss(mine)) return absl::AbortedError(mine.message());
  return AgreeOnStatus(setup.hosts, mine);
}

}  // namespace chorus::doctor
