#include "parallel/mpi_communicator.h"

#include <algorithm>
#include <array>
#include <climits>
#include <thread>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""us;

constexpr int kTag = 0;

absl::Status TooLarge() {
  return absl::AbortedError("a step is too large for one MPI message; lower --max-batch-tokens");
}

absl::Status OnlyFloats() { return absl::InternalError("MPI sums only fp32"); }

absl::Status MpiStatus(int code) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return absl::AbortedError(absl::StrCat("MPI failed: ", std::string_view(text.data(), length)));
}

}  // namespace

MpiCommunicator::MpiCommunicator(MPI_Comm handle, const WaitLimit& limit)
    : handle_(handle), limit_(limit) {
  MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN);
  MPI_Comm_rank(handle_, &rank_);
  MPI_Comm_size(handle_, &size_);
}

MpiCommunicator::~MpiCommunicator() {
  // A program that uses the library may end MPI first, or hold its model in a global.
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized != 0) return;
  poll_ = nullptr;
  for (Posted& message : posted_) Await(message.request).IgnoreError();
  MPI_Comm_free(&handle_);
}

template <typename Start>
absl::Status MpiCommunicator::Run(size_t count, Start start) const {
  if (count > INT_MAX) return TooLarge();
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = start(static_cast<int>(count), &request);
  return code == MPI_SUCCESS ? Await(request) : MpiStatus(code);
}

// MPI's own waits have no deadline and may spin, which starves a rank that shares the core.
absl::Status MpiCommunicator::AwaitTest(absl::FunctionRef<int(int* done)> test) const {
  const auto begin = std::chrono::steady_clock::now();
  int code = MPI_SUCCESS;
  while (code == MPI_SUCCESS) {
    int done = 0;
    code = test(&done);
    if (done != 0) break;
    if (absl::Status status = poll_ ? poll_() : absl::OkStatus(); !status.ok()) return status;
    const auto now = std::chrono::steady_clock::now();
    const auto waited = now - begin;
    if (now - std::max(begin, limit_.renewed_at.load()) > limit_.timeout) {
      return absl::AbortedError(
          absl::StrCat("waited ", limit_.timeout.count(),
                       " s for another rank, which is the limit of --distributed-timeout-minutes"));
    }
    if (waited > 1000ms) {  // such as for the next request to a server
      std::this_thread::sleep_for(2ms);
    } else if (waited > 200ms) {
      std::this_thread::sleep_for(200us);
    } else if (waited > 5us) {
      std::this_thread::yield();
    }
  }
  return MpiStatus(code);
}

absl::Status MpiCommunicator::Await(MPI_Request& request) const {
  return AwaitTest([&](int* done) { return MPI_Test(&request, done, MPI_STATUS_IGNORE); });
}

absl::Status MpiCommunicator::Broadcast(std::span<std::byte> data, int root) {
  return Run(data.size(), [&](int count, MPI_Request* request) {
    return MPI_Ibcast(data.data(), count, MPI_BYTE, root, handle_, request);
  });
}

absl::Status MpiCommunicator::AllGather(std::span<const std::byte> mine, std::span<std::byte> all) {
  return Run(mine.size(), [&](int count, MPI_Request* request) {
    return MPI_Iallgather(mine.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, handle_,
                          request);
  });
}

absl::Status MpiCommunicator::AllReduceSum(std::span<std::byte> values, DType dtype) {
  if (dtype != DType::kF32) return OnlyFloats();
  return Run(values.size() / sizeof(float), [&](int count, MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_SUM, handle_, request);
  });
}

absl::Status MpiCommunicator::ReduceScatterSum(std::span<const std::byte> all,
                                               std::span<std::byte> mine, DType dtype) {
  if (dtype != DType::kF32) return OnlyFloats();
  return Run(mine.size() / sizeof(float), [&](int count, MPI_Request* request) {
    return MPI_Ireduce_scatter_block(all.data(), mine.data(), count, MPI_FLOAT, MPI_SUM, handle_,
                                     request);
  });
}

absl::Status MpiCommunicator::AllToAll(std::span<const std::byte> sent,
                                       std::span<std::byte> received) {
  return Run(sent.size() / size_, [&](int count, MPI_Request* request) {
    return MPI_Ialltoall(sent.data(), count, MPI_BYTE, received.data(), count, MPI_BYTE, handle_,
                         request);
  });
}

absl::Status MpiCommunicator::Send(std::span<const std::byte> data, int to) {
  return Run(data.size(), [&](int count, MPI_Request* request) {
    return MPI_Isend(data.data(), count, MPI_BYTE, to, kTag, handle_, request);
  });
}

absl::Status MpiCommunicator::Receive(std::span<std::byte> data, int from) {
  return Run(data.size(), [&](int count, MPI_Request* request) {
    return MPI_Irecv(data.data(), count, MPI_BYTE, from, kTag, handle_, request);
  });
}

absl::Status MpiCommunicator::Post(std::span<const std::byte> data, int to) {
  if (data.size() > INT_MAX) return TooLarge();
  for (int done = 1; done != 0 && !posted_.empty();) {
    const int code = MPI_Test(&posted_.front().request, &done, MPI_STATUS_IGNORE);
    if (code != MPI_SUCCESS) return MpiStatus(code);
    if (done != 0) posted_.pop_front();
  }
  Posted& message = posted_.emplace_back(std::vector(data.begin(), data.end()));
  return MpiStatus(MPI_Isend(message.data.data(), static_cast<int>(data.size()), MPI_BYTE, to, kTag,
                             handle_, &message.request));
}

absl::Status MpiCommunicator::Exchange(std::span<const Transfer> transfers) {
  std::vector<MPI_Request> requests;
  requests.reserve(2 * transfers.size());
  for (const auto& [peer, sent, received] : transfers) {
    if (std::max(sent.size(), received.size()) > INT_MAX) return TooLarge();
    int code = MPI_SUCCESS;
    if (!received.empty()) {
      code = MPI_Irecv(received.data(), static_cast<int>(received.size()), MPI_BYTE, peer, kTag,
                       handle_, &requests.emplace_back());
    }
    if (!sent.empty() && code == MPI_SUCCESS) {
      code = MPI_Isend(sent.data(), static_cast<int>(sent.size()), MPI_BYTE, peer, kTag, handle_,
                       &requests.emplace_back());
    }
    if (code != MPI_SUCCESS) return MpiStatus(code);
  }
  return AwaitTest([&](int* done) {
    return MPI_Testall(static_cast<int>(requests.size()), requests.data(), done,
                       MPI_STATUSES_IGNORE);
  });
}

absl::StatusOr<bool> MpiCommunicator::AwaitMessage(int from, absl::FunctionRef<bool()> give_up) {
  int arrived = 0;
  absl::Status status = AwaitTest([&](int* done) {
    const bool gives_up = give_up();
    const int code =
        gives_up ? MPI_SUCCESS : MPI_Iprobe(from, kTag, handle_, &arrived, MPI_STATUS_IGNORE);
    *done = gives_up ? 1 : arrived;
    return code;
  });
  if (!status.ok()) return status;
  return arrived != 0;
}

absl::StatusOr<std::unique_ptr<Communicator>> MpiCommunicator::Split(int color) {
  MPI_Comm group = MPI_COMM_NULL;
  absl::Status status = MpiStatus(MPI_Comm_split(handle_, color, rank_, &group));
  if (!status.ok()) return status;
  return std::make_unique<MpiCommunicator>(group, limit_);
}

}  // namespace chorus
