#include "runtime/cuda/nccl_communicator.h"

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/cuda/nccl_settings.h"
#include "runtime/cuda/shared_library.h"
#include "runtime/cuda/side_stream.h"
#include "util/status.h"

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 19, 0)
extern "C" {
ncclResult_t ncclMemAlloc(void** data, size_t bytes);
ncclResult_t ncclMemFree(void* data);
ncclResult_t ncclCommRegister(ncclComm_t comm, void* data, size_t bytes, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
}
#endif

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 27, 0)
#define NCCL_WIN_COLL_SYMMETRIC 0x01
using ncclWindow_t = struct ncclWindow*;
extern "C" {
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* data, size_t bytes, ncclWindow_t* window,
                                    int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
}
#endif

namespace chorus::cuda {
namespace {

struct Api {
  SharedLibrary library{kNcclPaths};
  CHORUS_LIBRARY_FUNCTION(ncclGetVersion);
  CHORUS_LIBRARY_FUNCTION(ncclGetErrorString);
  CHORUS_LIBRARY_FUNCTION(ncclGetLastError);
  CHORUS_LIBRARY_FUNCTION(ncclGetUniqueId);
  CHORUS_LIBRARY_FUNCTION(ncclCommInitRank);
  CHORUS_LIBRARY_FUNCTION(ncclCommGetAsyncError);
  CHORUS_LIBRARY_FUNCTION(ncclCommDestroy);
  CHORUS_LIBRARY_FUNCTION(ncclCommAbort);
  CHORUS_LIBRARY_FUNCTION(ncclBroadcast);
  CHORUS_LIBRARY_FUNCTION(ncclAllGather);
  CHORUS_LIBRARY_FUNCTION(ncclAllReduce);
  CHORUS_LIBRARY_FUNCTION(ncclReduceScatter);
  CHORUS_LIBRARY_FUNCTION(ncclSend);
  CHORUS_LIBRARY_FUNCTION(ncclRecv);
  CHORUS_LIBRARY_FUNCTION(ncclGroupStart);
  CHORUS_LIBRARY_FUNCTION(ncclGroupEnd);
};

// Apart from the others, as a library may lack them.
struct RegistrationApi {
  SharedLibrary library{kNcclPaths};
  CHORUS_LIBRARY_FUNCTION(ncclMemAlloc);
  CHORUS_LIBRARY_FUNCTION(ncclMemFree);
  CHORUS_LIBRARY_FUNCTION(ncclCommRegister);
  CHORUS_LIBRARY_FUNCTION(ncclCommDeregister);
};

// From NCCL 2.27 on.
struct WindowApi {
  SharedLibrary library{kNcclPaths};
  CHORUS_LIBRARY_FUNCTION(ncclCommWindowRegister);
  CHORUS_LIBRARY_FUNCTION(ncclCommWindowDeregister);
};

ncclDataType_t TypeOf(DType dtype) {
  return dtype == DType::kBF16 ? ncclBfloat16 : dtype == DType::kF16 ? ncclFloat16 : ncclFloat32;
}

class NcclCommunicator final : public NcclGroup, private Peers {
 public:
  NcclCommunicator(NcclContext context, std::unique_ptr<Communicator> hosts)
      : context_(context), hosts_(std::move(hosts)) {}

  ~NcclCommunicator() override {
    if (comm_ == nullptr) return;
    Stream& stream = context_.stream;
    if (!stream.Wait(stream.Record()).ok()) return;  // it has called Abandon
    stream.Forget(*this);
    End(api_.ncclCommDestroy);
  }

  absl::Status Connect() {
    ncclUniqueId id{};
    RETURN_IF_ERROR(
        AgreeOnStatus(*hosts_, rank() == 0 ? Check(api_.ncclGetUniqueId(&id)) : absl::OkStatus()));
    RETURN_IF_ERROR(hosts_->Broadcast(BytesOfValue(id), 0));
    context_.watchdog.Start();
    ncclComm_t comm = nullptr;
    RETURN_IF_ERROR(Call([&] { return api_.ncclCommInitRank(&comm, size(), id, rank()); }));
    comm_ = comm;
    context_.stream.Watch(*this);
    registration_ = AgreeOnStatus(*hosts_, TryRegistration());
    return absl::IsAborted(registration_) ? registration_ : WarmUp();
  }

  int rank() const override { return hosts_->rank(); }
  int size() const override { return hosts_->size(); }

  absl::Status Broadcast(std::span<std::byte> data, int root) override {
    return Call([&] {
      return api_.ncclBroadcast(data.data(), data.data(), data.size(), ncclUint8, root, comm_,
                                stream_for_calls());
    });
  }

  absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    return Call([&] {
      return api_.ncclAllGather(mine.data(), all.data(), mine.size(), ncclUint8, comm_,
                                stream_for_calls());
    });
  }

  absl::Status AllReduceSum(std::span<std::byte> values, DType dtype) override {
    return Call([&] {
      return api_.ncclAllReduce(values.data(), values.data(), values.size() / SizeOf(dtype),
                                TypeOf(dtype), ncclSum, comm_, stream_for_calls());
    });
  }

  absl::Status ReduceScatterSum(std::span<const std::byte> all, std::span<std::byte> mine,
                                DType dtype) override {
    return Call([&] {
      return api_.ncclReduceScatter(all.data(), mine.data(), mine.size() / SizeOf(dtype),
                                    TypeOf(dtype), ncclSum, comm_, stream_for_calls());
    });
  }

  absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte> received) override {
    const size_t piece = sent.size() / size();
    std::vector<Transfer> transfers;
    transfers.reserve(size());
    for (int peer = 0; peer < size(); ++peer) {
      transfers.push_back(
          {peer, sent.subspan(peer * piece, piece), received.subspan(peer * piece, piece)});
    }
    return Exchange(transfers);
  }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    RETURN_IF_ERROR(Call(api_.ncclGroupStart));
    // The stream keeps an error. NCCL's group must end in any case, or it would swallow an abort.
    for (const auto& [peer, sent, received] : transfers) {
      if (!sent.empty()) Send(sent, peer).IgnoreError();
      if (!received.empty()) Receive(received, peer).IgnoreError();
    }
    const Watchdog::Guard guard(context_.watchdog);
    context_.stream.Check(Check(api_.ncclGroupEnd()));
    return context_.stream.status();
  }

  absl::StatusOr<Ticket> Beside(absl::FunctionRef<absl::Status()> calls) override {
    if (!side_) side_.emplace(context_.stream);
    side_->FollowMain();
    beside_ = true;
    const absl::Status status = calls();
    beside_ = false;
    RETURN_IF_ERROR(status);
    return side_->Mark();
  }

  void Rejoin(Ticket ticket) override {
    if (side_) side_->HoldMain(ticket);
  }

  absl::Status Send(std::span<const std::byte> data, int to) override {
    return Call([&] {
      return api_.ncclSend(data.data(), data.size(), ncclUint8, to, comm_, stream_for_calls());
    });
  }

  absl::Status Receive(std::span<std::byte> data, int from) override {
    return Call([&] {
      return api_.ncclRecv(data.data(), data.size(), ncclUint8, from, comm_, stream_for_calls());
    });
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Split(int color) override {
    ASSIGN_OR_RETURN(const auto hosts, hosts_->Split(color));
    return ConnectWithNccl(context_, *hosts);
  }

  const absl::Status& registration() const override { return registration_; }

  absl::StatusOr<Buffer> AllocateRegistered(size_t bytes) override {
    RETURN_IF_ERROR(context_.stream.status());
    ASSIGN_OR_RETURN(const Registered memory, Register(std::max<size_t>(bytes, 1)));
    return Adopt(memory, bytes);
  }

  absl::StatusOr<Buffer> AllocateWindow(size_t bytes) override {
    RETURN_IF_ERROR(CheckWindows());
    // Registration waits for every rank, so all must have their memory first.
    const absl::StatusOr<void*> data = AllocateToRegister(bytes);
    if (absl::Status agreed = AgreeOnStatus(*hosts_, data.status()); !agreed.ok()) {
      if (data.ok()) Release({.data = *data});
      return agreed;
    }
    Registered memory{.data = *data};
    absl::Status status = Call([&] {
      return windows_.ncclCommWindowRegister(comm_, memory.data, bytes, &memory.window,
                                             NCCL_WIN_COLL_SYMMETRIC);
    });
    Buffer buffer = Adopt(memory, bytes);
    // Another rank's kAborted must reach this one too, which AgreeOnStatus would not wait for.
    ASSIGN_OR_RETURN(const auto failed, AllGatherValue(*hosts_, status.ok() ? 0 : 1));
    RETURN_IF_ERROR(status);
    if (std::ranges::count(failed, 1) > 0) {
      return absl::AbortedError("NCCL failed to register a window on another rank");
    }
    if (memory.window == nullptr) status = absl::UnavailableError("NCCL's settings turn them off");
    RETURN_IF_ERROR(AgreeOnStatus(*hosts_, status));
    return buffer;
  }

 private:
  struct Registered {
    void* data = nullptr;
    void* handle = nullptr;  // at most one of these two
    ncclWindow_t window = nullptr;
  };

  cudaStream_t stream_for_calls() const {
    return beside_ && side_ ? side_->handle() : context_.stream.handle();
  }

  // Collective. Says why the group can have no window, if it cannot.
  absl::Status CheckWindows() {
    using HostName = std::array<char, 256>;
    HostName mine{};
    gethostname(mine.data(), mine.size() - 1);
    ASSIGN_OR_RETURN(const std::vector<HostName> names, AllGatherValue(*hosts_, mine));
    // NCCL's kernels for windows load and store in their peers' memory. Across nodes it would only
    // register the buffer, which is what nccl_settings.cc avoids for graphs.
    if (std::ranges::count(names, mine) < size()) return Unsupported("the group spans nodes");
    absl::Status status;
    if (!windows_.library.status().ok() || !registry_.library.status().ok()) {
      status = absl::UnavailableError("they need NCCL 2.27");
    } else if (absl::NullSafeStringView(std::getenv("NCCL_WIN_ENABLE")) == "0") {
      status = absl::UnavailableError("NCCL_WIN_ENABLE is 0");
    }
    return AgreeOnStatus(*hosts_, status);
  }

  Buffer Adopt(Registered memory, size_t bytes) {
    const auto release = [this, memory](std::byte*) {
      // Unlike cudaFree, NCCL does not wait for the work that uses the memory.
      context_.stream.Wait(context_.stream.Record()).IgnoreError();
      context_.graphs.Clear();
      Release(memory);
    };
    return context_.memory.Adopt({static_cast<std::byte*>(memory.data), bytes}, release);
  }

  absl::StatusOr<void*> AllocateToRegister(size_t bytes) {
    const Watchdog::Guard guard(context_.watchdog);
    void* data = nullptr;
    const absl::Status status = Check(registry_.ncclMemAlloc(&data, bytes));
    if (status.ok()) return data;
    cudaGetLastError();  // clears it
    return absl::ResourceExhaustedError(
        absl::StrFormat("cannot allocate %.3g GB to register: %s", bytes / 1e9, status.message()));
  }

  absl::StatusOr<Registered> Register(size_t bytes) {
    const Watchdog::Guard guard(context_.watchdog);
    Registered memory;
    ASSIGN_OR_RETURN(memory.data, AllocateToRegister(bytes));
    absl::Status status =
        Check(registry_.ncclCommRegister(comm_, memory.data, bytes, &memory.handle));
    if (memory.handle == nullptr) {
      status.Update(absl::UnavailableError("NCCL's settings turn registration off"));
    }
    if (status.ok()) return memory;
    registry_.ncclMemFree(memory.data);
    return status;
  }

  void Release(Registered memory) {
    const Watchdog::Guard guard(context_.watchdog);
    // An abandoned communicator has dropped its registrations.
    if (comm_ != nullptr && memory.handle != nullptr) {
      registry_.ncclCommDeregister(comm_, memory.handle);
    }
    if (comm_ != nullptr && memory.window != nullptr) {
      windows_.ncclCommWindowDeregister(comm_, memory.window);
    }
    registry_.ncclMemFree(memory.data);
  }

  // Tried while the ranks are in step, so that later ones need no agreement.
  absl::Status TryRegistration() {
    RETURN_IF_ERROR(registry_.library.status());
    ASSIGN_OR_RETURN(const Registered memory, Register(1 << 10));
    Release(memory);
    return absl::OkStatus();
  }

  absl::Status Poll() override {
    ncclResult_t state = ncclSuccess;
    RETURN_IF_ERROR(Check(api_.ncclCommGetAsyncError(comm_, &state)));
    return state == ncclInProgress ? absl::OkStatus() : Check(state);
  }

  // In one group, NCCL tells all the communicators to stop before it waits for any.
  void Abandon(absl::FunctionRef<void()> abandon_others) override {
    context_.watchdog.Hurry(context_.stream.status().message());
    const Watchdog::Guard guard(context_.watchdog);
    api_.ncclGroupStart();
    End(api_.ncclCommAbort);
    abandon_others();
    api_.ncclGroupEnd();
  }

  void End(ncclResult_t (*end)(ncclComm_t)) {
    // NCCL waits for every graph that holds one of its collectives to be destroyed.
    context_.graphs.Clear();
    const Watchdog::Guard guard(context_.watchdog);
    end(std::exchange(comm_, nullptr));
  }

  absl::Status Check(ncclResult_t result) const {
    if (result == ncclSuccess) return absl::OkStatus();
    const std::string_view detail = absl::NullSafeStringView(api_.ncclGetLastError(comm_));
    return absl::InternalError(absl::StrCat("NCCL failed: ", api_.ncclGetErrorString(result),
                                            detail.empty() ? "" : ": ", detail));
  }

  template <typename Function>
  absl::Status Call(Function call) {
    RETURN_IF_ERROR(context_.stream.status());
    const Watchdog::Guard guard(context_.watchdog);
    context_.stream.Check(Check(call()));
    return context_.stream.status();
  }

  // NCCL loads its kernels at their first use, and with NCCL_RUNTIME_CONNECT=1 it allocates their
  // buffers then too. The usual ones should come before the cache takes the rest of the memory.
  absl::Status WarmUp() {
    Stream& stream = context_.stream;
    constexpr size_t kSmall = 1 << 10;
    constexpr size_t kLarge = 4 << 20;
    absl::StatusOr<Buffer> buffer = context_.memory.Allocate(std::max(size() * kSmall, kLarge));
    stream.Check(buffer.status());
    RETURN_IF_ERROR(stream.status());
    const std::span<std::byte> all = buffer->as<std::byte>();
    stream.Run("clear memory",
               [&] { return cudaMemsetAsync(all.data(), 0, all.size(), stream.handle()); });
    RETURN_IF_ERROR(AllGather(all.subspan(rank() * kSmall, kSmall), all.first(size() * kSmall)));
    RETURN_IF_ERROR(AllReduceSum(all.first(kSmall), DType::kF32));
    RETURN_IF_ERROR(AllReduceSum(all, DType::kF32));
    return stream.Wait(stream.Record());
  }

  const Api api_;
  const RegistrationApi registry_;
  const WindowApi windows_;
  NcclContext context_;
  std::unique_ptr<Communicator> hosts_;
  ncclComm_t comm_ = nullptr;
  absl::Status registration_;
  std::optional<SideStream> side_;
  bool beside_ = false;  // calls go to the side stream
};

}  // namespace

absl::Status CheckNccl() {
  SetNcclDefaults();
  return Api().library.status();
}

std::string DescribeNccl() {
  const Api api;
  int version = 0;
  if (!api.library.status().ok() || api.ncclGetVersion(&version) != ncclSuccess) return "no NCCL";
  return absl::StrFormat("NCCL %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

absl::StatusOr<std::unique_ptr<Communicator>> ConnectWithNccl(NcclContext context,
                                                              Communicator& hosts) {
  ASSIGN_OR_RETURN(auto own_hosts, hosts.Split(0));
  auto communicator = std::make_unique<NcclCommunicator>(context, std::move(own_hosts));
  absl::Status status = communicator->Connect();
  if (!status.ok() && std::getenv("SLURM_JOB_ID") != nullptr) {
    return absl::Status(
        status.code(),
        absl::StrCat(status.message(),
                     "; NCCL may need to see all of a node's GPUs: give srun --gpu-bind=none"));
  }
  RETURN_IF_ERROR(status);
  return communicator;
}

}  // namespace chorus::cuda
