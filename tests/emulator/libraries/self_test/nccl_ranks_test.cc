// The NCCL stand-in under mpirun, on three of four processes and in another order than MPI's.
#include <gtest/gtest.h>
#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "tests/emulator/libraries/self_test/device_array.h"

namespace chorus::emulator {
namespace {

using enum DType;

constexpr int kRanks = 3;
constexpr std::array kNcclRanks = {-1, 2, 0, 1};  // Process 0 only makes the ids.
constexpr std::array kTypes = {std::pair{kF32, ncclFloat32}, std::pair{kF16, ncclFloat16},
                               std::pair{kBF16, ncclBfloat16}};

int WorldRank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

// With three terms, the order of a sum comes down to which is added last.
float SumWithLast(const std::vector<std::vector<float>>& inputs, size_t i, int last, DType dtype) {
  const float pair = inputs[(last + 1) % kRanks][i] + inputs[(last + 2) % kRanks][i];
  return Rounded(Rounded(pair, dtype) + inputs[last][i], dtype);
}

std::vector<std::vector<float>> Inputs(size_t count, DType dtype) {
  return {RandomValues(count, dtype, 0), RandomValues(count, dtype, 1),
          RandomValues(count, dtype, 2)};
}

class Nccl : public testing::Test {
 protected:
  // Returns false in the process that is not a member.
  bool Join(int device = WorldRank(), ncclResult_t expected = ncclSuccess) {
    ncclUniqueId id;
    if (WorldRank() == 0) ncclGetUniqueId(&id);
    MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, rank_ >= 0, rank_, &members_);
    if (rank_ < 0) return false;
    EXPECT_EQ(cudaSetDevice(device), cudaSuccess);
    EXPECT_EQ(cudaStreamCreate(&stream_), cudaSuccess);
    EXPECT_EQ(ncclCommInitRank(&comm_, kRanks, id, rank_), expected);
    return true;
  }

  ~Nccl() override {
    EXPECT_EQ(ncclCommDestroy(comm_), ncclSuccess);
    if (stream_) cudaStreamDestroy(stream_);
    MPI_Comm_free(&members_);
    unsetenv("CHORUS_EMULATOR_NCCL_FAULT");
  }

  ncclResult_t Sum(const DeviceArray& array, size_t count = 1, ncclDataType_t type = ncclFloat) {
    return ncclAllReduce(array.at(), array.at(), count, type, ncclSum, comm_, stream_);
  }

  bool StaysBusy() {
    for (int i = 0; i < 100; ++i) {
      if (cudaStreamQuery(stream_) != cudaErrorNotReady) return false;
      MPI_Barrier(members_);
    }
    return true;
  }

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  struct Window {
    float* values = nullptr;
    ncclWindow_t handle = nullptr;
  };

  Window NewWindow(size_t count = 2) {
    void* data = nullptr;
    ncclWindow_t handle = nullptr;
    EXPECT_EQ(ncclMemAlloc(&data, count * sizeof(float)), ncclSuccess);
    EXPECT_EQ(ncclCommWindowRegister(comm_, data, count * sizeof(float), &handle,
                                     NCCL_WIN_COLL_SYMMETRIC),
              ncclSuccess);
    return {static_cast<float*>(data), handle};
  }

  ncclResult_t SumOne(float* value) {
    return ncclAllReduce(value, value, 1, ncclFloat, ncclSum, comm_, stream_);
  }
#endif

  void ExpectSecondCollectiveStuck(const char* fault, ncclResult_t on_rank_one) {
    setenv("CHORUS_EMULATOR_NCCL_FAULT", fault, 1);
    if (!Join()) return;
    const DeviceArray array({1}, kF32);
    Sum(array);
    EXPECT_EQ(array.Read()[0], kRanks);
    Sum(array);
    EXPECT_TRUE(StaysBusy());
    ncclResult_t error = ncclInProgress;
    EXPECT_EQ(ncclCommGetAsyncError(comm_, &error), ncclSuccess);
    EXPECT_EQ(error, rank_ == 1 ? on_rank_one : ncclSuccess);
    EXPECT_EQ(ncclCommAbort(std::exchange(comm_, nullptr)), ncclSuccess);
    EXPECT_EQ(cudaStreamQuery(stream_), cudaSuccess);
  }

  const int rank_ = kNcclRanks.at(WorldRank());
  MPI_Comm members_ = MPI_COMM_NULL;
  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

TEST_F(Nccl, KnowsItsPlace) {
  if (!Join()) return;
  int count = 0;
  int rank = 0;
  EXPECT_EQ(ncclCommCount(comm_, &count), ncclSuccess);
  EXPECT_EQ(ncclCommUserRank(comm_, &rank), ncclSuccess);
  EXPECT_EQ(std::pair(count, rank), std::pair(kRanks, rank_));
}

TEST_F(Nccl, RefusesTwoRanksOnOneGpu) {
  Join(/*device=*/WorldRank() / 2, ncclInvalidUsage);
  EXPECT_EQ(comm_, nullptr);
}

TEST_F(Nccl, BroadcastsAndGathers) {
  if (!Join()) return;
  constexpr size_t kCount = 20'001;  // More than MPI sends without a handshake.
  const auto inputs = Inputs(kCount, kBF16);
  const DeviceArray all(kBF16, kRanks * kCount);
  const DeviceArray mine(inputs[rank_], kBF16);
  void* own_block = all.at(rank_ * kCount);
  ncclBroadcast(rank_ == 1 ? mine.at() : nullptr, all.at(), 2 * kCount, ncclChar, 1, comm_,
                stream_);
  EXPECT_TRUE(std::equal(inputs[1].begin(), inputs[1].end(), all.Read().begin()));

  cudaMemcpyAsync(own_block, mine.at(), mine.bytes(), cudaMemcpyDeviceToDevice, stream_);
  ncclAllGather(own_block, all.at(), kCount, ncclBfloat16, comm_, stream_);
  const std::vector<float> gathered = all.Read();
  for (int other = 0; other < kRanks; ++other) {
    EXPECT_TRUE(std::equal(inputs[other].begin(), inputs[other].end(), &gathered[other * kCount]));
  }
}

TEST_F(Nccl, AllReduceRoundsAsARingAndAlikeOnAllRanks) {
  if (!Join()) return;
  for (const auto& [dtype, type] : kTypes) {
    std::set<std::vector<float>> beginnings;
    for (const size_t count : {1, 2, 100, 101, 5000}) {
      const auto inputs = Inputs(count, dtype);
      const DeviceArray array(inputs[rank_], dtype);
      EXPECT_EQ(Sum(array, count, type), ncclSuccess);
      const std::vector<float> sums = array.Read();
      for (size_t i = 0; i < count; ++i) {
        EXPECT_TRUE(std::ranges::any_of(std::array{0, 1, 2}, [&](int last) {
          return sums[i] == SumWithLast(inputs, i, last, dtype);
        }));
      }
      std::vector<float> first_ranks = sums;
      MPI_Bcast(first_ranks.data(), count, MPI_FLOAT, 0, members_);
      EXPECT_EQ(sums, first_ranks);
      if (count >= 100) beginnings.emplace(sums.begin(), sums.begin() + 100);
    }
    EXPECT_GT(beginnings.size(), 1) << NameOf(dtype);
  }
}

TEST_F(Nccl, ReduceScattersInPlace) {
  if (!Join()) return;
  constexpr size_t kCount = 67;
  for (const auto& [dtype, type] : kTypes) {
    const auto inputs = Inputs(kRanks * kCount, dtype);
    const DeviceArray array(inputs[rank_], dtype);
    ncclReduceScatter(array.at(), array.at(rank_ * kCount), kCount, type, ncclSum, comm_, stream_);
    std::vector<float> expected = inputs[rank_];
    for (size_t i = rank_ * kCount; i < (rank_ + 1) * kCount; ++i) {
      expected[i] = SumWithLast(inputs, i, rank_, dtype);
    }
    EXPECT_EQ(array.Read(), expected);
  }
}

TEST_F(Nccl, AGroupsTransfersAdvanceTogether) {
  if (!Join()) return;
  std::vector<float> values(2 * kRanks);
  std::iota(values.begin(), values.end(), 10 * rank_);
  const DeviceArray outgoing(values, kF32);
  const DeviceArray incoming(kF32, values.size());
  ncclGroupStart();
  for (int i = 0; i < 2 * kRanks; ++i) {
    const int peer = i / 2;
    ncclSend(outgoing.at(i), 1, ncclFloat, peer, comm_, stream_);
    ncclRecv(incoming.at(i), 1, ncclFloat, peer, comm_, stream_);
    values[i] = 10 * peer + 2 * rank_ + i % 2;
  }
  EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
  EXPECT_EQ(incoming.Read(), values);
}

TEST_F(Nccl, SendsOutsideAGroupBlockTheStream) {
  if (!Join()) return;
  const DeviceArray array({1, 2}, kF32);
  ncclSend(array.at(0), 1, ncclFloat, (rank_ + 1) % kRanks, comm_, stream_);
  ncclRecv(array.at(1), 1, ncclFloat, (rank_ + 2) % kRanks, comm_, stream_);
  EXPECT_TRUE(StaysBusy());
  ncclCommAbort(std::exchange(comm_, nullptr));
}

TEST_F(Nccl, RunsCallsInOrderAcrossStreams) {
  if (!Join()) return;
  const DeviceArray first({1}, kF32);
  const DeviceArray second({10}, kF32);
  cudaStream_t other = nullptr;
  cudaStreamCreate(&other);
  Sum(first);
  ncclAllReduce(second.at(), second.at(), 1, ncclFloat, ncclSum, comm_, other);
  cudaStreamSynchronize(rank_ == 0 ? other : stream_);
  EXPECT_EQ(first.Read()[0], 3);
  EXPECT_EQ(second.Read()[0], 30);
  cudaStreamDestroy(other);
}

TEST_F(Nccl, ReplaysInAGraph) {
  if (!Join()) return;
  const DeviceArray array({1}, kF32);
  cudaGraphExec_t graph = Capture(stream_, [&] { EXPECT_EQ(Sum(array), ncclSuccess); });
  cudaGraphLaunch(graph, stream_);
  Sum(array);
  cudaGraphLaunch(graph, stream_);
  cudaGraphLaunch(graph, stream_);
  EXPECT_EQ(array.Read()[0], 81);
  cudaGraphExecDestroy(graph);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
TEST_F(Nccl, SumsInAWindow) {
  if (!Join()) return;
  const Window window = NewWindow();
  const DeviceArray array({static_cast<float>(rank_ + 1)}, kF32);
  cudaMemcpyAsync(window.values + 1, array.at(), sizeof(float), cudaMemcpyDeviceToDevice, stream_);
  EXPECT_EQ(SumOne(window.values + 1), ncclSuccess);
  cudaMemcpyAsync(array.at(), window.values + 1, sizeof(float), cudaMemcpyDeviceToDevice, stream_);
  EXPECT_EQ(array.Read()[0], 1 + 2 + 3);
  EXPECT_EQ(ncclCommWindowDeregister(comm_, window.handle), ncclSuccess);
  EXPECT_EQ(ncclMemFree(window.values), ncclSuccess);
}

TEST_F(Nccl, RefusesAWindowDuringACapture) {
  if (!Join()) return;
  void* data = nullptr;
  ncclWindow_t window = nullptr;
  cudaGraph_t graph = nullptr;
  ncclMemAlloc(&data, 1);
  cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal);
  EXPECT_EQ(ncclCommWindowRegister(comm_, data, 1, &window, NCCL_WIN_COLL_SYMMETRIC),
            ncclUnhandledCudaError);
  EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureInvalidated);
  cudaGetLastError();
  ncclMemFree(data);
}
#endif

TEST_F(Nccl, PlantsAnError) { ExpectSecondCollectiveStuck("error:1:2", ncclRemoteError); }
TEST_F(Nccl, PlantsAHang) { ExpectSecondCollectiveStuck("hang:1:2", ncclSuccess); }

// These end the job, so CMakeLists.txt runs each alone and looks for its message.
using NcclFault = Nccl;

TEST_F(NcclFault, Operation) {
  if (!Join()) return;
  const DeviceArray array({1}, kF32);
  rank_ == 0 ? ncclBroadcast(array.at(), array.at(), 1, ncclFloat, 0, comm_, stream_) : Sum(array);
}

TEST_F(NcclFault, Count) {
  if (Join()) Sum(DeviceArray({1, 2}, kF32), rank_ == 0 ? 1 : 2);
}

TEST_F(NcclFault, Type) {
  if (Join()) Sum(DeviceArray({1}, kF16), 1, rank_ == 0 ? ncclFloat16 : ncclBfloat16);
}

TEST_F(NcclFault, Capture) {
  if (!Join()) return;
  const DeviceArray array({1}, kF32);
  if (rank_ == 0) {
    cudaGraphLaunch(Capture(stream_, [&] { Sum(array); }), stream_);
  } else {
    Sum(array);
  }
}

TEST_F(NcclFault, Registration) {
  if (!Join()) return;
  void* data = nullptr;
  void* handle = nullptr;
  ncclMemAlloc(&data, sizeof(float));
  if (rank_ == 0) ncclCommRegister(comm_, data, sizeof(float), &handle);
  ncclAllReduce(data, data, 1, ncclFloat, ncclSum, comm_, stream_);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
TEST_F(NcclFault, WindowSize) {
  if (Join()) NewWindow(rank_ == 0 ? 1 : 2);
}

TEST_F(NcclFault, WindowOffset) {
  if (Join()) SumOne(NewWindow().values + (rank_ == 0 ? 1 : 0));
}

TEST_F(NcclFault, WindowInUse) {
  if (!Join()) return;
  const Window window = NewWindow();
  SumOne(window.values);
  ncclCommWindowDeregister(comm_, window.handle);
}
#endif

TEST_F(NcclFault, InPlace) {
  if (!Join()) return;
  const DeviceArray array(kF32, kRanks);
  ncclAllGather(array.at(), array.at(), 1, ncclFloat, comm_, stream_);
}

}  // namespace
}  // namespace chorus::emulator

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  testing::InitGoogleTest(&argc, argv);
  const int result = RUN_ALL_TESTS();
  // mpirun can crash if one process aborts while another is finalizing.
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return result;
}
