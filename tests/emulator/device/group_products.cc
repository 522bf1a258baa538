// wgmma. A warp's 16 rows depend on no other warp, so each warp computes its own.
#include <bit>
#include <cstring>
#include <span>
#include <vector>

#include "runtime/small_floats.h"
#include "tests/emulator/device/grid.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/device/tile_engines.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

constexpr int kWarpRows = 16;
constexpr int kMostDepth = 32;
constexpr int kTileRowBytes = 128;

struct QueuedProducts {
  std::vector<GroupProduct> products;
  std::vector<size_t> batch_ends;
};

std::array<QueuedProducts, kMostThreads>& ProductQueues() {
  static auto* const queues = new std::array<QueuedProducts, kMostThreads>;
  return *queues;
}

float FromBf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

// Widens 32 bytes of a swizzled tile's row, into every `step`-th float.
void ReadStrip(uint32_t strip, int row, bool fp8, float* to, int step) {
  if (strip % 32 != 0 || strip % 1024 >= kTileRowBytes) Fault("wgmma with a misaligned tile");
  uint8_t bytes[32];
  for (int at = 0; at < 32; at += 16) {
    const std::byte* chunk =
        shared_memory + Swizzled(strip + row * kTileRowBytes + at, kTileRowBytes);
    CheckSharedRow(chunk, "wgmma");
    std::memcpy(bytes + at, chunk, 16);
  }
  for (int k = 0; k < (fp8 ? 32 : 16); ++k)
    to[k * step] = fp8 ? Fp8Value(bytes[k]) : FromBf16(bytes[2 * k] | bytes[2 * k + 1] << 8);
}

void RunProduct(const std::array<const GroupProduct*, kLanes>& lanes) {
  const GroupProduct& product = *lanes[0];
  float a[kWarpRows][kMostDepth];
  if (product.fragment == nullptr) {
    const int first_row = ThreadInBlock() / kLanes % 4 * kWarpRows;
    for (int row = 0; row < kWarpRows; ++row)
      ReadStrip(product.a, first_row + row, product.fp8, a[row], 1);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const GroupProduct& own = *lanes[lane];
    if (own.a != product.a || own.b != product.b || own.columns != product.columns)
      Fault("the lanes of a warp disagree about a wgmma");
    for (int i = 0; i < 8 && own.fragment != nullptr; ++i) {
      a[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] =
          FromBf16(own.fragment[i / 2] >> i % 2 * 16);
    }
  }

  // As mma does, every output adds its products in order, and then adds that to its sum.
  using Floats = float __attribute__((vector_size(32)));
  const int depth = product.fp8 ? 32 : 16;
  for (int first = 0; first < product.columns; first += 8) {
    Floats b[kMostDepth];
    for (int column = 0; column < 8; ++column)
      ReadStrip(product.b, first + column, product.fp8, reinterpret_cast<float*>(b) + column, 8);
    if (GetSettings().break_mma) b[15] = Floats{};
    for (int row = 0; row < kWarpRows; ++row) {
      Floats products{};
      for (int k = 0; k < depth; ++k) products += a[row][k] * b[k];
      for (int column = 0; column < 8; ++column) {
        float& sum = lanes[row % 8 * 4 + column / 2]->sums[first / 2 + row / 8 * 2 + column % 2];
        sum = (product.adds ? sum : 0) + products[column];
      }
    }
  }
}

// Each lane brings the products that are due.
void RunDueProducts(const LaneRequests& requests, uint32_t /*mask*/) {
  const auto due = [&](int lane) { return *static_cast<std::span<GroupProduct>*>(requests[lane]); };
  for (size_t index = 0; index < due(0).size(); ++index) {
    std::array<const GroupProduct*, kLanes> lanes{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (due(lane).size() != due(0).size()) Fault("the lanes of a warp disagree about a wgmma");
      lanes[lane] = &due(lane)[index];
    }
    RunProduct(lanes);
  }
}

int unfinished_products = 0;

}  // namespace

void CheckProductsHaveEnded() {
  if (unfinished_products > 0) Fault("a block has ended before its wgmma");
}

void StartProduct(const GroupProduct& product) {
  ProductQueues()[ThreadInBlock()].products.push_back(product);
  ++unfinished_products;
}

void CommitProducts() {
  QueuedProducts& queue = ProductQueues()[ThreadInBlock()];
  queue.batch_ends.push_back(queue.products.size());
}

void WaitForProducts(int most_pending, Site site) {
  auto& [products, batch_ends] = ProductQueues()[ThreadInBlock()];
  if (std::ssize(batch_ends) <= most_pending) return;
  const auto first_pending = batch_ends.end() - most_pending;
  std::span due(products.data(), first_pending[-1]);
  MeetWarp(kAllLanes, &due, RunDueProducts, site);
  products.erase(products.begin(), products.begin() + std::ssize(due));
  batch_ends.erase(batch_ends.begin(), first_pending);
  for (size_t& end : batch_ends) end -= due.size();
  unfinished_products -= static_cast<int>(due.size());
}

}  // namespace chorus::emulator
