#include "tests/emulator/libraries/nccl_launch.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <format>
#include <optional>
#include <utility>

#include "tests/emulator/libraries/mpi_exchange.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator::nccl {
namespace {

std::vector<std::byte> MessageFor(const Operation& operation, int other) {
  const Signature signature = operation.signature();
  const std::span<const std::byte> part = operation.PartFor(other);
  std::vector<std::byte> message(sizeof(signature) + part.size());
  std::memcpy(message.data(), &signature, sizeof(signature));
  std::ranges::copy(part, message.begin() + sizeof(signature));
  return message;
}

// One execution of a launch. In a collective every rank writes to every other, even with no data
// for it, so that all see a disagreement.
class Run {
 public:
  Run(const Communicator& communicator, std::span<const Operation> operations)
      : rank_(communicator.rank), operations_(operations) {
    for (const Operation& operation : operations) {
      const bool collective = operation.is_collective();
      const int tag = communicator.Tag(collective ? Communicator::Channel::kCollective
                                                  : Communicator::Channel::kPointToPoint);
      std::vector<std::optional<size_t>>& sources = sources_.emplace_back(communicator.size());
      for (int other = 0; other < communicator.size(); ++other) {
        const int process = communicator.world_ranks[other];
        if (operation.SendsTo(other) && other == rank_) {
          own_messages_[collective].push_back(MessageFor(operation, other));
        } else if (operation.SendsTo(other)) {
          // A real send may return early if it fits NCCL's buffers, which nothing promises.
          exchange_.Send(process, tag, MessageFor(operation, other),
                         collective ? MpiExchange::Until::kSent : MpiExchange::Until::kReceived);
        }
        if (operation.HearsFrom(other)) {
          sources[other] =
              other == rank_ ? own_receives_[collective]++ : exchange_.Receive(process, tag);
        }
      }
    }
  }

  bool Poll() {
    const bool done = exchange_.Poll();
    // Checks at every poll, since ranks that disagree may also wait for each other for ever.
    for (size_t i = 0; i < operations_.size(); ++i) {
      const std::vector<std::span<const std::byte>> parts = CheckedParts(i);
      if (done) operations_[i].Finish(parts);
    }
    return done;
  }

 private:
  std::vector<std::span<const std::byte>> CheckedParts(size_t index) const {
    const Operation& operation = operations_[index];
    std::vector<std::span<const std::byte>> parts(operation.ranks);
    for (int other = 0; other < operation.ranks; ++other) {
      const std::optional<size_t> source = sources_[index][other];
      if (!source) continue;
      const std::span<const std::byte> message =
          other == rank_ ? own_messages_[operation.is_collective()][*source]
                         : exchange_.received(*source);
      if (message.empty()) continue;
      Signature theirs;
      std::memcpy(&theirs, message.data(), sizeof(theirs));
      if (theirs != operation.signature()) {
        Fault(std::format("NCCL ranks disagree: rank {} runs {}; rank {} runs {}", rank_,
                          operation.signature().ToString(), other, theirs.ToString()));
      }
      parts[other] = message.subspan(sizeof(theirs));
    }
    return parts;
  }

  int rank_;
  std::span<const Operation> operations_;
  MpiExchange exchange_;
  // For each operation and rank, the index of the message among the exchange's or this rank's own.
  std::vector<std::vector<std::optional<size_t>>> sources_;
  // Those of sends, then those of collectives.
  std::array<std::vector<std::vector<std::byte>>, 2> own_messages_;
  std::array<size_t, 2> own_receives_ = {};
};

bool IsLoneReceive(std::span<const Operation> operations) {
  return operations.size() == 1 && operations[0].kind == Kind::kRecv && !operations[0].captured;
}

// `trait` is one of kTraits, or empty.
bool HasTrait(std::string_view trait, const Communicator& communicator,
              std::span<const Operation> operations, cudaStream_t stream) {
  const Operation& first = operations.front();
  // The sum with which a job warms NCCL up is in fp32.
  const bool narrow_sum = first.kind == Kind::kAllReduce && first.type != ncclFloat32;
  const bool large = narrow_sum && first.count > (1 << 16);
  if (trait == "window") return first.window >= 0;
  if (trait == "window-in-graph") return first.window >= 0 && first.captured;
  if (trait == "large-window") return first.window >= 0 && large;
  if (trait == "large") return large;
  if (trait == "sum-outside-window") return narrow_sum && first.count % 32 == 0 && first.window < 0;
  if (trait == "second-stream") return stream != communicator.first_stream;
  if (trait == "uneven-group") {
    return std::ranges::any_of(operations, [&](const auto& op) { return op.count != first.count; });
  }
  return trait == "queued-receive" && IsLoneReceive(operations) &&
         communicator.lone_receives_queued > 0;
}

class Work {
 public:
  Work(std::shared_ptr<Communicator> communicator, std::vector<Operation> operations, bool marked)
      : communicator_(std::move(communicator)),
        operations_(std::move(operations)),
        marked_(marked) {
    communicator_->unfinished_launches += !operations_.front().captured;
    communicator_->lone_receives_queued += IsLoneReceive(operations_);
    communicator_->captured_launches += operations_.front().captured;
  }
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  ~Work() { communicator_->captured_launches -= operations_.front().captured; }

  bool Poll() {
    using enum PlantedFault::Kind;
    const PlantedFault::Kind fault = communicator_->fault.kind;
    if (struck_ && fault == kStuck) return false;
    if (communicator_->aborted) {
      run_.reset();
      return true;
    }
    if (!run_) {
      // A communicator runs one launch at a time. One that meets a planted hang never ends.
      if (std::exchange(communicator_->running, true)) return false;
      struck_ = MeetsPlantedFault();
      if (struck_ && fault != kWrong) return false;
      run_.emplace(*communicator_, operations_);
    }
    if (!run_->Poll()) return false;
    run_.reset();
    if (struck_) std::ranges::for_each(operations_, &Operation::Spoil);
    communicator_->unfinished_launches -= !operations_.front().captured;
    communicator_->lone_receives_queued -= IsLoneReceive(operations_);
    communicator_->running = false;
    return true;
  }

 private:
  bool MeetsPlantedFault() {
    const PlantedFault& fault = communicator_->fault;
    communicator_->collectives_run += std::ranges::count_if(operations_, &Operation::is_collective);
    const bool due = fault.collective > 0 && communicator_->collectives_run >= fault.collective;
    if (!due && !marked_) return false;
    if (fault.kind == PlantedFault::Kind::kError) {
      communicator_->async_error = Refuse(ncclRemoteError, "planted by CHORUS_EMULATOR_NCCL_FAULT");
    }
    return true;
  }

  std::shared_ptr<Communicator> communicator_;
  std::vector<Operation> operations_;
  bool marked_;  // it has the trait of the planted fault
  bool struck_ = false;
  std::optional<Run> run_;
};

bool PairsItsOwnTransfers(std::span<const Operation> operations) {
  int balance = 0;
  for (const Operation& operation : operations) {
    if (operation.is_collective() || operation.peer != operation.rank) continue;
    balance += operation.kind == Kind::kSend ? 1 : -1;
  }
  return balance == 0;
}

}  // namespace

ncclResult_t Launch(const std::shared_ptr<Communicator>& communicator,
                    std::vector<Operation> operations, cudaStream_t stream) {
  if (!PairsItsOwnTransfers(operations)) {
    return Refuse(ncclInvalidUsage, "a rank's send to itself needs its receive in the same group");
  }
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaError_t error = cudaStreamIsCapturing(stream, &capture);
  const bool captured = capture != cudaStreamCaptureStatusNone;
  for (Operation& operation : operations) {
    operation.captured = captured;
    if (operation.is_collective()) operation.call = ++communicator->collectives_called;
  }
  const std::string name(operations.size() == 1 ? NameOf(operations[0].kind) : "ncclGroupEnd");
  if (!communicator->first_stream) communicator->first_stream = stream;
  const bool marked = HasTrait(communicator->fault.trait, *communicator, operations, stream);
  auto work = std::make_shared<Work>(communicator, std::move(operations), marked);

  // NCCL runs a communicator's launches in the order of the calls, whatever their streams.
  if (!error && !captured) error = cudaStreamWaitEvent(stream, communicator->last_launch, 0);
  if (!error) error = Enqueue(stream, name, [work] { return work->Poll(); });
  if (!error && !captured) error = cudaEventRecord(communicator->last_launch, stream);
  return error ? Refuse(ncclUnhandledCudaError, cudaGetErrorString(error)) : ncclSuccess;
}

}  // namespace chorus::emulator::nccl
