// Tensor maps of bytes in four dimensions, and the copies of their boxes into shared memory.
#include <algorithm>
#include <cstring>

#include "tests/emulator/device/barriers.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/device/tile_engines.h"
#include "tests/emulator/guards.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

constexpr int kRank = 4;
constexpr int kSwizzledChunk = 16;

// What this emulator keeps in a CUtensorMap.
struct TensorMap {
  const std::byte* data;
  std::array<int64_t, kRank> sizes;
  std::array<int64_t, kRank> strides;
  std::array<int, kRank> box;
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

void CopyRows(std::byte* to, const TensorMap& map, std::array<int, kRank> at) {
  const int row_bytes = map.box[0];
  for (int row = 0; row < map.box[1] * map.box[2] * map.box[3]; ++row) {
    int64_t offset = at[0];
    int64_t present = std::clamp<int64_t>(map.sizes[0] - at[0], 0, row_bytes);
    for (int axis = 1, rest = row; axis < kRank; rest /= map.box[axis++]) {
      const int index = at[axis] + rest % map.box[axis];
      if (index >= map.sizes[axis]) present = 0;
      offset += index * map.strides[axis];
    }
    std::array<std::byte, 128> line{};
    if (present > 0) {
      CheckSource(map.data + offset, present, "cp.async.bulk.tensor");
      std::memcpy(line.data(), map.data + offset, present);
    }
    for (int byte = 0; byte < row_bytes; byte += kSwizzledChunk)
      std::memcpy(to + Swizzled(row * row_bytes + byte, row_bytes), &line[byte], kSwizzledChunk);
  }
}

}  // namespace

CUresult EncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                     const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                     const cuuint32_t* steps, CUtensorMapInterleave interleave,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                     CUtensorMapFloatOOBfill fill) {
  const bool whole_swizzles = (swizzle == CU_TENSOR_MAP_SWIZZLE_128B && box[0] == 128) ||
                              (swizzle == CU_TENSOR_MAP_SWIZZLE_64B && box[0] == 64);
  if (type != CU_TENSOR_MAP_DATA_TYPE_UINT8 || rank != kRank || !whole_swizzles ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE ||
      std::count(steps, steps + kRank, 1) != kRank) {
    Fault("this kind of tensor map is not emulated");
  }
  bool valid = reinterpret_cast<uintptr_t>(map) % 64 == 0 &&
               reinterpret_cast<uintptr_t>(data) % kSwizzledChunk == 0;
  TensorMap kept{.data = static_cast<const std::byte*>(data)};
  for (int axis = 0; axis < kRank; ++axis) {
    kept.sizes[axis] = static_cast<int64_t>(sizes[axis]);
    kept.strides[axis] = axis > 0 ? static_cast<int64_t>(strides[axis - 1]) : 0;
    kept.box[axis] = static_cast<int>(box[axis]);
    valid = valid && sizes[axis] - 1 < uint64_t{1} << 32 && box[axis] - 1 < 256 &&
            kept.strides[axis] % kSwizzledChunk == 0 && kept.strides[axis] >> 40 == 0;
  }
  std::memcpy(map, &kept, sizeof kept);
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void CopyBox(void* shared, const CUtensorMap& map, std::array<int, kRank> at, void* barrier) {
  TensorMap kept{};
  std::memcpy(static_cast<void*>(&kept), &map, sizeof kept);
  auto* to = static_cast<std::byte*>(shared);
  const int bytes = kept.box[0] * kept.box[1] * kept.box[2] * kept.box[3];
  if ((to - shared_memory) % 1024 != 0 || at[0] % kSwizzledChunk != 0 || std::ranges::min(at) < 0)
    Fault("a box is misaligned, or starts before its tensor");
  CheckSharedRow(to, "cp.async.bulk.tensor");
  CheckSharedRow(to + bytes - kSwizzledChunk, "cp.async.bulk.tensor");
  std::memset(to, kNanByte, bytes);
  CopyAtEndOfPhase(barrier, bytes, [=] { CopyRows(to, kept, at); });
}

}  // namespace chorus::emulator
