// The twins of Hopper's instructions show a missing wait, and a buffer that is used again too soon.
#include <gmock/gmock.h>

#include <vector>

#include "runtime/cuda/kernels/hopper/ptx.cuh"
#include "tests/emulator/self_test/kernels.cuh"

namespace chorus::emulator {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsNan;

constexpr int kLineFloats = 32;

struct BoxAndBarrier {
  float rows[8][kLineFloats];
  cuda::Barrier barrier;
};

// Boxes of eight lines, in a tensor of two.
CUresult EncodeTwoLines(CUtensorMap& map, float* data, cuuint64_t pitch = 128) {
  const cuuint64_t sizes[] = {128, 2, 1, 1};
  const cuuint64_t strides[] = {pitch, pitch, pitch};
  const cuuint32_t box[] = {128, 8, 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  return EncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, data, sizes, strides, box, steps,
                     CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                     CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

__global__ void ReadBox(const __grid_constant__ CUtensorMap map, int expected_bytes, bool waits,
                        float* first_of_rows) {
  auto& shared = cuda::SharedMemory<BoxAndBarrier>();
  cuda::StartBarrier(shared.barrier, 1);
  cuda::ArriveAndExpect(shared.barrier, expected_bytes);
  cuda::CopyBox(shared.rows, map, {}, shared.barrier);
  if (waits) cuda::AwaitPhase(shared.barrier, 0);
  for (int row = 0; row < 3; ++row) first_of_rows[row] = shared.rows[row][0];
}

TEST(HopperDeathTest, ABoxLandsSwizzledAndOnlyAtItsWait) {
  std::vector<float> values(size_t{2} * kLineFloats);
  for (size_t i = 0; i < values.size(); ++i) values[i] = 100.0F + i;
  const DeviceArray<float> from(values);
  const DeviceArray<float> to(3);
  CUtensorMap map;
  EXPECT_EQ(EncodeTwoLines(map, from.data(), 136), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(EncodeTwoLines(map, from.data() + 1), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(EncodeTwoLines(map, from.data()), CUDA_SUCCESS);
  const auto read = [&](int expected_bytes, bool waits) {
    RunKernel({1, 1, sizeof(BoxAndBarrier)}, ReadBox, map, expected_bytes, waits, to.data());
    return to.Read();
  };
  // The second row begins with its second chunk, and the third lies outside the tensor.
  EXPECT_THAT(read(1024, true), ElementsAre(100, 136, 0));
  EXPECT_THAT(read(1024, false), Each(IsNan()));
  EXPECT_DEATH(read(256, true), "waits for a barrier's phase");
  ASSERT_EQ(EncodeTwoLines(map, from.data() + 4), CUDA_SUCCESS);
  EXPECT_DEATH(read(1024, true), "from out of bounds of device memory");
}

enum class Mistake { kNone, kReadsEarly, kOverwritesEarly, kNeverWaits };

// Multiplies ones by ones.
__global__ void MultiplyOnes(Mistake mistake, float* first_sums) {
  constexpr uint32_t kOnes = 0x3F803F80;
  auto& tile = cuda::SharedMemory<uint32_t[16 * kLineFloats]>();
  for (size_t i = threadIdx.x; i < std::size(tile); i += blockDim.x) tile[i] = kOnes;
  __syncthreads();
  uint32_t fragment[] = {kOnes, kOnes, kOnes, kOnes};
  cuda::GroupSums sums = {};
  cuda::MultiplyFragment<16>(sums, fragment, cuda::Strip32(tile));
  cuda::CommitProducts();
  if (mistake == Mistake::kOverwritesEarly) fragment[0] = 0;
  if (mistake == Mistake::kReadsEarly) cuda::WaitForProducts<1>();
  if (mistake == Mistake::kNone || mistake == Mistake::kOverwritesEarly) cuda::WaitForProducts<0>();
  first_sums[threadIdx.x] = sums[0];
  if (mistake != Mistake::kNeverWaits) cuda::WaitForProducts<0>();
}

TEST(HopperDeathTest, AProductRunsOnlyAtItsWait) {
  const DeviceArray<float> sums(128);
  const auto run = [&](Mistake mistake) {
    RunKernel({1, 128, 2048}, MultiplyOnes, mistake, sums.data());
    return sums.Read();
  };
  EXPECT_THAT(run(Mistake::kNone), Each(16));
  EXPECT_THAT(run(Mistake::kReadsEarly), Each(0));
  EXPECT_THAT(run(Mistake::kOverwritesEarly), Each(8));
  EXPECT_DEATH(run(Mistake::kNeverWaits), "a block has ended before its wgmma");
}

}  // namespace
}  // namespace chorus::emulator
