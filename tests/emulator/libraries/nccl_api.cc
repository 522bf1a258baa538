// The entry points of the NCCL stand-in: argument checks, groups, and a communicator's life.
#include <nccl.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tests/emulator/libraries/handle_table.h"
#include "tests/emulator/libraries/nccl_communicator.h"
#include "tests/emulator/libraries/nccl_launch.h"
#include "tests/emulator/libraries/nccl_operation.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator::nccl {
namespace {

// Never destroyed, as a caller's own static objects may outlive this library's.
auto& communicators = *new HandleTable<ncclComm_t, Communicator>("ncclComm_t");

struct Batch {
  std::shared_ptr<Communicator> communicator;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
};

// What waits for the outermost ncclGroupEnd.
struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::map<int, Batch> batches;  // By communicator, in an order that all ranks share.
  std::vector<std::shared_ptr<Communicator>> to_drain;
  std::vector<ncclComm_t> to_free;
};
auto& group = *new Group;

// What ncclMemAlloc has given out, with the communicators that have registered it.
auto& allocations = *new std::map<const void*, std::vector<std::weak_ptr<Communicator>>>;

// Where a pointer lies among buffers. Both are -1 if it is in none.
struct Place {
  int index = -1;
  int64_t offset = -1;
};

Place Locate(const std::list<std::span<const std::byte>>& buffers, const void* pointer) {
  for (int index = 0; const std::span<const std::byte> bytes : buffers) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(bytes.data());
    if (offset < bytes.size()) return {index, static_cast<int64_t>(offset)};
    ++index;
  }
  return {};
}

// A window is registered memory too.
int64_t RegisteredOffset(const Communicator& communicator, const void* pointer) {
  return std::max(Locate(communicator.registered, pointer).offset,
                  Locate(communicator.windows, pointer).offset);
}

// As NCCL does for the settings that it finds in the environment. It reads no files.
void LogSettings() {
  const char* level = std::getenv("NCCL_DEBUG");
  if (level == nullptr || std::string_view(level) != "INFO") return;
  for (const char* name : {"NCCL_GRAPH_REGISTER", "NCCL_RUNTIME_CONNECT"}) {
    if (const char* value = std::getenv(name)) {
      std::fprintf(stderr, "NCCL INFO %s set by environment to %s.\n", name, value);
    }
  }
}

ncclResult_t NullArgument() { return Refuse(ncclInvalidArgument, "an argument is null"); }

// Every call is a group of its own unless it is within one, and one bad call fails its group.
template <typename Call>
ncclResult_t InGroup(Call call) {
  ncclGroupStart();
  const ncclResult_t result = call();
  if (result != ncclSuccess) group.error = result;
  const ncclResult_t end = ncclGroupEnd();
  return result != ncclSuccess ? result : end;
}

ncclResult_t Accept(Operation operation, ncclRedOp_t reduction, ncclComm_t handle,
                    cudaStream_t stream) {
  if (!handle) return NullArgument();
  const std::shared_ptr<Communicator> communicator = communicators.Get(handle);
  const std::string_view name = NameOf(operation.kind);
  if (communicator->finalized) Fault(std::format("{}: the communicator is finalized", name));
  if (communicator->async_error != ncclSuccess) return communicator->async_error;
  if (operation.peer < 0 || operation.peer >= communicator->size()) {
    return Refuse(ncclInvalidArgument,
                  std::format("{}: there is no rank {}", name, operation.peer));
  }
  if (operation.type >= ncclNumTypes || reduction >= ncclNumOps) {
    return Refuse(ncclInvalidArgument, std::format("{}: no such data type or reduction", name));
  }
  if (reduction != ncclSum) Unimplemented("any reduction but the sum");
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess || device != communicator->device) {
    Unimplemented("calls while another device is current");
  }
  if (operation.is_collective() && operation.count == 0) return ncclSuccess;

  operation.rank = communicator->rank;
  operation.ranks = communicator->size();
  operation.CheckBuffers();
  if (operation.is_collective()) {
    operation.input_offset = RegisteredOffset(*communicator, operation.input);
    operation.output_offset = RegisteredOffset(*communicator, operation.output);
    operation.window = Locate(communicator->windows, operation.output).index;
  }
  Batch& batch =
      group.batches.try_emplace(communicator->number, communicator, stream).first->second;
  if (batch.stream != stream) Unimplemented("several streams for one communicator in a group");
  batch.operations.push_back(operation);
  return ncclSuccess;
}

ncclResult_t Call(Kind kind, const void* input, void* output, size_t count, ncclDataType_t type,
                  int peer, ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  const Operation operation = {
      kind, static_cast<const std::byte*>(input), static_cast<std::byte*>(output), count, type,
      peer};
  return InGroup([&] { return Accept(operation, reduction, handle, stream); });
}

// Finalizing, destroying and aborting all wait for the communicator's launches, and then for the
// end of every graph that captured one (commDestroySync, in NCCL's init.cc).
ncclResult_t Drain(const Communicator& communicator) {
  cudaError_t error = cudaEventSynchronize(communicator.last_launch);
  // A destroyed graph lives on until its launches have run.
  if (!error && communicator.captured_launches > 0) error = cudaDeviceSynchronize();
  if (error) return Refuse(ncclUnhandledCudaError, cudaGetErrorString(error));
  if (communicator.captured_launches > 0) {
    Fault("NCCL would wait for ever: destroy the graphs that use a communicator before ending it");
  }
  return ncclSuccess;
}

ncclResult_t End(ncclComm_t handle, bool abort) {
  if (!handle) return ncclSuccess;
  return InGroup([&] {
    const std::shared_ptr<Communicator> communicator = communicators.Get(handle);
    communicator->aborted = abort;
    group.to_drain.push_back(communicator);
    group.to_free.push_back(handle);
    return ncclSuccess;
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  if (!version) return NullArgument();
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "unhandled cuda error";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
    case ncclRemoteError:
      return "remote process or network error";
    default:
      return "a result that the stand-in never returns";
  }
}

const char* ncclGetLastError(ncclComm_t /*handle*/) { return LastRefusal(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (!id) return NullArgument();
  *id = NewUniqueId();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  if (group.depth > 0) Unimplemented("ncclCommInitRank within a group");
  if (!handle) return NullArgument();
  *handle = nullptr;
  if (rank < 0 || rank >= size) {
    return Refuse(ncclInvalidArgument, std::format("there is no rank {} among {}", rank, size));
  }
  LogSettings();
  Communicator communicator;
  if (const ncclResult_t result = Join(id, rank, size, communicator)) return result;
  if (const cudaError_t error =
          cudaEventCreateWithFlags(&communicator.last_launch, cudaEventDisableTiming)) {
    return Refuse(ncclUnhandledCudaError, cudaGetErrorString(error));
  }
  *handle = communicators.Add(std::move(communicator));
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  if (!handle || !count) return NullArgument();
  *count = communicators.Get(handle)->size();
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  if (!handle || !rank) return NullArgument();
  *rank = communicators.Get(handle)->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  if (!handle || !error) return NullArgument();
  *error = communicators.Get(handle)->async_error;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  if (!handle) return ncclSuccess;
  return InGroup([&] {
    const std::shared_ptr<Communicator> communicator = communicators.Get(handle);
    if (communicator->async_error != ncclSuccess) return communicator->async_error;
    if (std::exchange(communicator->finalized, true)) {
      return Refuse(ncclInvalidArgument, "the communicator is finalized already");
    }
    group.to_drain.push_back(communicator);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) { return End(handle, /*abort=*/false); }
ncclResult_t ncclCommAbort(ncclComm_t handle) { return End(handle, /*abort=*/true); }

ncclResult_t ncclMemAlloc(void** data, size_t bytes) {
  if (const cudaError_t error = cudaMalloc(data, bytes)) {
    return Refuse(ncclUnhandledCudaError, cudaGetErrorString(error));
  }
  if (*data) allocations.try_emplace(*data);
  return ncclSuccess;
}

ncclResult_t ncclMemFree(void* data) {
  if (!data) return ncclSuccess;
  const auto allocation = allocations.extract(data);
  if (!allocation) Fault("ncclMemFree: the memory is not from ncclMemAlloc");
  for (const std::weak_ptr<Communicator>& user : allocation.mapped()) {
    const std::shared_ptr<Communicator> communicator = user.lock();
    if (communicator && RegisteredOffset(*communicator, data) >= 0) {
      Fault("ncclMemFree: the memory is still registered");
    }
  }
  return cudaFree(data) ? Refuse(ncclUnhandledCudaError, "cudaFree failed") : ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t handle, void* data, size_t bytes, void** registration) {
  if (!handle || !data || !registration) return NullArgument();
  if (bytes == 0) return Refuse(ncclInvalidArgument, "ncclCommRegister: the size is zero");
  const std::shared_ptr<Communicator> communicator = communicators.Get(handle);
  if (!IsDeviceMemory(data, bytes))
    Fault("ncclCommRegister: the buffer is not within device memory");
  if (!allocations.contains(data)) Unimplemented("registering anything but ncclMemAlloc's memory");
  *registration = nullptr;
  if (communicator->fault.kind == PlantedFault::Kind::kNoRegistration) return ncclSuccess;
  allocations[data].push_back(communicator);
  *registration = &communicator->registered.emplace_back(static_cast<std::byte*>(data), bytes);
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t handle, void* registration) {
  if (!handle) return NullArgument();
  const std::shared_ptr<Communicator> communicator = communicators.Get(handle);
  if (!registration) return ncclSuccess;
  if (communicator->captured_launches > 0) {
    Fault("ncclCommDeregister: destroy the graphs that may use the buffer first");
  }
  const auto is_it = [&](const auto& entry) { return &entry == registration; };
  if (communicator->registered.remove_if(is_it) > 0) return ncclSuccess;
  return Refuse(ncclInvalidUsage, "ncclCommDeregister: no such registration");
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
ncclResult_t ncclCommWindowRegister(ncclComm_t handle, void* data, size_t bytes,
                                    ncclWindow_t* window, int flags) {
  if (!handle || !window) return NullArgument();
  if (group.depth > 0) Unimplemented("ncclCommWindowRegister within a group");
  if (flags != NCCL_WIN_COLL_SYMMETRIC) Unimplemented("windows that are not symmetric");
  const std::shared_ptr<Communicator> communicator = communicators.Get(handle);
  // NCCL shares the memory by its handle from cuMemCreate, which that of cudaMalloc lacks.
  if (!allocations.contains(data) || bytes == 0 || !IsDeviceMemory(data, bytes)) {
    Fault("ncclCommWindowRegister: the buffer is not one from ncclMemAlloc");
  }
  // NCCL waits for a stream of its own here, which a capture forbids.
  if (const cudaError_t error = cudaEventQuery(communicator->last_launch);
      error != cudaSuccess && error != cudaErrorNotReady) {
    return Refuse(ncclUnhandledCudaError, cudaGetErrorString(error));
  }
  *window = nullptr;
  MeetForWindow(*communicator, bytes);
  if (communicator->fault.kind == PlantedFault::Kind::kNoWindow) return ncclSuccess;
  if (communicator->fault.kind == PlantedFault::Kind::kWindowError) {
    return Refuse(ncclUnhandledCudaError, "planted by CHORUS_EMULATOR_NCCL_FAULT");
  }
  allocations[data].push_back(communicator);
  *window = reinterpret_cast<ncclWindow_t>(
      &communicator->windows.emplace_back(static_cast<std::byte*>(data), bytes));
  return ncclSuccess;
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t handle, ncclWindow_t window) {
  if (!window) return ncclSuccess;
  const std::shared_ptr<Communicator> communicator = communicators.Get(handle);
  if (communicator->captured_launches > 0) {
    Fault("ncclCommWindowDeregister: destroy the graphs that may use the window first");
  }
  // NCCL unmaps the peers' memory without waiting for the kernels that use it.
  if (communicator->unfinished_launches > 0) {
    Fault("ncclCommWindowDeregister: wait for the communicator's work first");
  }
  const auto is_it = [&](const auto& entry) { return &entry == static_cast<const void*>(window); };
  if (communicator->windows.remove_if(is_it) == 0)
    Fault("ncclCommWindowDeregister: no such window");
  return ncclSuccess;
}
#endif

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 0) return Refuse(ncclInvalidUsage, "ncclGroupEnd: no group was started");
  if (--group.depth > 0) return ncclSuccess;
  Group ended = std::exchange(group, {});
  ncclResult_t result = ended.error;
  for (auto& [number, batch] : ended.batches) {
    if (!result) result = Launch(batch.communicator, std::move(batch.operations), batch.stream);
  }
  for (const std::shared_ptr<Communicator>& communicator : ended.to_drain) {
    if (!result) result = Drain(*communicator);
  }
  for (ncclComm_t handle : ended.to_free) {
    cudaEventDestroy(communicators.Get(handle)->last_launch);
    communicators.Get(handle)->registered.clear();
    communicators.Get(handle)->windows.clear();
    communicators.Remove(handle);
  }
  return result;
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  return Call(Kind::kBroadcast, input, output, count, type, root, ncclSum, handle, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return Call(Kind::kAllGather, input, output, count, type, 0, ncclSum, handle, stream);
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return Call(Kind::kAllReduce, input, output, count, type, 0, reduction, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return Call(Kind::kReduceScatter, input, output, count, type, 0, reduction, handle, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return Call(Kind::kSend, input, nullptr, count, type, peer, ncclSum, handle, stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return Call(Kind::kRecv, nullptr, output, count, type, peer, ncclSum, handle, stream);
}

}  // extern "C"

}  // namespace chorus::emulator::nccl
