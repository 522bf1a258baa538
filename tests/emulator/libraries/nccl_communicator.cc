#include "tests/emulator/libraries/nccl_communicator.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <format>
#include <map>
#include <set>
#include <span>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/emulator/libraries/mpi_exchange.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator::nccl {
namespace {

constexpr uint64_t kIdMagic = 0x6c63636e'6d756465;
constexpr std::chrono::microseconds kNap(200);

auto& last_refusal = *new std::string;

// The number comes last, so that an id which was copied only in part is caught.
struct Id {
  uint64_t magic = kIdMagic;
  std::array<char, NCCL_UNIQUE_ID_BYTES - 16> unused = {};
  int32_t number = 0;
  uint32_t end_magic = static_cast<uint32_t>(kIdMagic);
};
static_assert(sizeof(Id) == sizeof(ncclUniqueId));

struct Hello {
  int world_rank = 0;
  int rank = 0;
  int size = 0;
  cudaUUID_t gpu = {};
  std::array<char, 65> host = {};
};

struct World {
  int rank = 0;
  int size = 1;
};

World FindWorld() {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  World world;
  if (initialized && !finalized) {
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  }
  return world;
}

PlantedFault ReadPlantedFault(int rank) {
  const char* text = std::getenv("CHORUS_EMULATOR_NCCL_FAULT");
  if (!text || !*text) return {};
  const std::vector<std::string_view> words = absl::StrSplit(text, ':');
  using enum PlantedFault::Kind;
  const std::map<std::pair<std::string_view, size_t>, PlantedFault::Kind> kinds = {
      {{"error", 3}, kError},          {{"hang", 3}, kHang},
      {{"stuck", 3}, kStuck},          {{"wrong", 3}, kWrong},
      {{"hang-init", 2}, kHangInInit}, {{"no-register", 2}, kNoRegistration},
      {{"no-window", 2}, kNoWindow},   {{"window-error", 2}, kWindowError}};
  const auto kind = kinds.find({words[0], words.size()});
  PlantedFault fault;
  int victim = 0;
  bool valid = kind != kinds.end() && absl::SimpleAtoi(words[1], &victim);
  if (valid && words.size() == 3) {
    if (std::ranges::count(kTraits, words[2]) > 0) {
      fault.trait = words[2];
    } else {
      valid = absl::SimpleAtoi(words[2], &fault.collective) && fault.collective > 0;
    }
  }
  if (!valid) {
    Fault(
        "CHORUS_EMULATOR_NCCL_FAULT must be error:RANK:N, or another form that docs/emulator.md "
        "lists");
  }
  fault.kind = kind->second;
  return victim == rank ? fault : PlantedFault{};
}

// Nobody knows who the members are, and the id's maker need not be one. So each member greets the
// whole world, and the others never read the greeting.
std::vector<Hello> Greet(const Hello& mine, const World& world, int tag) {
  MpiExchange exchange;
  const auto bytes = std::as_bytes(std::span(&mine, 1));
  for (int other = 0; other < world.size && mine.size > 1; ++other) {
    if (other == world.rank) continue;
    exchange.Send(other, tag, {bytes.begin(), bytes.end()}, MpiExchange::Until::kSent);
  }
  for (int i = 1; i < mine.size; ++i) exchange.Receive(MPI_ANY_SOURCE, tag);
  while (!exchange.Poll()) std::this_thread::sleep_for(kNap);

  std::vector<Hello> hellos(mine.size, mine);
  for (int i = 1; i < mine.size; ++i) {
    std::memcpy(&hellos[i], exchange.received(i - 1).data(), sizeof(Hello));
  }
  return hellos;
}

ncclResult_t Seat(std::span<const Hello> hellos, Communicator& communicator) {
  communicator.world_ranks.assign(hellos.size(), -1);
  for (const Hello& hello : hellos) {
    if (hello.size != communicator.size()) Fault("ncclCommInitRank: ranks disagree on the size");
    if (communicator.world_ranks[hello.rank] != -1) {
      Fault(std::format("ncclCommInitRank: two processes claim rank {}", hello.rank));
    }
    communicator.world_ranks[hello.rank] = hello.world_rank;
  }
  for (const Hello& one : hellos) {
    for (const Hello& other : hellos) {
      if (one.rank < other.rank && one.host == other.host &&
          std::memcmp(one.gpu.bytes, other.gpu.bytes, sizeof(one.gpu.bytes)) == 0) {
        return Refuse(ncclInvalidUsage,
                      std::format("ranks {} and {} are on the same GPU", one.rank, other.rank));
      }
    }
  }
  return ncclSuccess;
}

}  // namespace

ncclUniqueId NewUniqueId() {
  static int made = 0;
  const World world = FindWorld();
  return std::bit_cast<ncclUniqueId>(Id{.number = made++ * world.size + world.rank});
}

ncclResult_t Join(const ncclUniqueId& id, int rank, int size, Communicator& communicator) {
  static auto& used_ids = *new std::set<int>;
  const auto contents = std::bit_cast<Id>(id);
  if (contents.magic != Id{}.magic || contents.end_magic != Id{}.end_magic) {
    Fault("ncclCommInitRank: the id is not from ncclGetUniqueId");
  }
  if (!used_ids.insert(contents.number).second) Fault("ncclCommInitRank: the id was used before");
  const World world = FindWorld();
  if (size > world.size) Unimplemented("more ranks than there are MPI processes");

  communicator.number = contents.number;
  communicator.rank = rank;
  communicator.fault = ReadPlantedFault(rank);
  while (communicator.fault.kind == PlantedFault::Kind::kHangInInit) pause();

  cudaDeviceProp properties;
  if (cudaGetDevice(&communicator.device) != cudaSuccess ||
      cudaGetDeviceProperties(&properties, communicator.device) != cudaSuccess) {
    return Refuse(ncclUnhandledCudaError, "there is no device");
  }
  Hello mine = {.world_rank = world.rank, .rank = rank, .size = size, .gpu = properties.uuid};
  gethostname(mine.host.data(), mine.host.size() - 1);
  return Seat(Greet(mine, world, communicator.Tag(Communicator::Channel::kHello)), communicator);
}

void MeetForWindow(const Communicator& communicator, size_t bytes) {
  const int tag = communicator.Tag(Communicator::Channel::kWindow);
  const auto mine = std::as_bytes(std::span(&bytes, 1));
  MpiExchange exchange;
  for (int other = 0; other < communicator.size(); ++other) {
    if (other == communicator.rank) continue;
    const int process = communicator.world_ranks[other];
    exchange.Send(process, tag, {mine.begin(), mine.end()}, MpiExchange::Until::kSent);
    exchange.Receive(process, tag);
  }
  while (!exchange.Poll()) std::this_thread::sleep_for(kNap);
  for (int i = 0; i + 1 < communicator.size(); ++i) {
    if (!std::ranges::equal(exchange.received(i), mine)) {
      Fault("NCCL ranks disagree on the size of a window");
    }
  }
}

ncclResult_t Refuse(ncclResult_t result, std::string reason) {
  last_refusal = std::move(reason);
  return result;
}

const char* LastRefusal() { return last_refusal.c_str(); }

void Unimplemented(std::string_view feature) {
  Fault(std::format("the NCCL stand-in does not implement {}", feature));
}

}  // namespace chorus::emulator::nccl
