// A communicator of the NCCL stand-in, and how its ranks find each other.
#pragma once

#include <nccl.h>

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace chorus::emulator::nccl {

// What a launch may have, for a planted fault to strike at. nccl_launch.cc says what they mean.
inline constexpr std::array<std::string_view, 8> kTraits = {
    "window",        "window-in-graph", "large-window",  "large", "sum-outside-window",
    "second-stream", "uneven-group",    "queued-receive"};

// What CHORUS_EMULATOR_NCCL_FAULT asks of one rank.
struct PlantedFault {
  enum class Kind {
    kNone,
    kError,
    kHang,
    kStuck,  // a hang that outlasts ncclCommAbort
    kWrong,
    kHangInInit,
    kNoRegistration,
    kNoWindow,
    kWindowError,
  };
  Kind kind = Kind::kNone;
  // It strikes at this collective, counted from 1 on each communicator, or else at every launch
  // that has this trait.
  uint64_t collective = 0;
  std::string trait;
};

struct Communicator {
  enum class Channel { kHello, kWindow, kCollective, kPointToPoint, kCount };
  int Tag(Channel channel) const {
    return number * static_cast<int>(Channel::kCount) + static_cast<int>(channel);
  }
  int size() const { return static_cast<int>(world_ranks.size()); }

  int number = 0;  // The same on all its ranks, and no other communicator's.
  int rank = 0;
  int device = 0;
  std::vector<int> world_ranks;  // MPI's rank for each of NCCL's.
  PlantedFault fault;
  std::list<std::span<const std::byte>> registered;  // An entry's address is its handle.
  std::list<std::span<const std::byte>> windows;     // Likewise.

  cudaEvent_t last_launch = nullptr;  // Of those that no graph captured.
  std::optional<cudaStream_t> first_stream;
  int lone_receives_queued = 0;
  uint64_t collectives_called = 0;
  uint64_t collectives_run = 0;
  int unfinished_launches = 0;  // That no graph captured.
  int captured_launches = 0;    // That some graph still holds.
  bool running = false;
  bool finalized = false;
  bool aborted = false;
  ncclResult_t async_error = ncclSuccess;
};

ncclUniqueId NewUniqueId();

// Blocks until all `size` ranks have come. A communicator of one rank needs no MPI.
ncclResult_t Join(const ncclUniqueId& id, int rank, int size, Communicator& communicator);

// Blocks until all ranks have come with a window. Each maps the others' memory with the size of its
// own (symMemoryMapLsaTeam, in NCCL's dev_runtime.cc), so sizes that differ are a fault.
void MeetForWindow(const Communicator& communicator, size_t bytes);

// Keeps the reason for ncclGetLastError, and returns `result`.
ncclResult_t Refuse(ncclResult_t result, std::string reason);
const char* LastRefusal();

[[noreturn]] void Unimplemented(std::string_view feature);

}  // namespace chorus::emulator::nccl
