// Prints this machine's peak fp32 rate and memory read bandwidth, on all usable cores.
//   g++ -O2 -std=c++20 -march=native -pthread roofline.cc -o roofline

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

volatile float opaque = 0;  // Keeps the compiler from folding the loops away.

template <typename Work>
double BestSeconds(int threads, Work work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < 7; ++run) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> pool;
    pool.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) pool.emplace_back(work, thread);
    pool.clear();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

double FlopsPerSecond(int threads) {
  constexpr long kRounds = 50'000'000;
  constexpr int kChains = 12;  // Enough independent sums to fill both FMA units.
  const double seconds = BestSeconds(threads, [](int) {
    const Vector scale = Vector{} + (0.999f + opaque), step = Vector{} + 1e-3f;
    Vector sums[kChains];
#pragma GCC unroll kChains
    for (Vector& sum : sums) sum = Vector{} + opaque;
    for (long round = 0; round < kRounds; ++round) {
#pragma GCC unroll kChains
      for (Vector& sum : sums) sum = sum * scale + step;
    }
#pragma GCC unroll kChains
    for (Vector& sum : sums) opaque = sum[0] * 0;
  });
  return 2.0 * kRounds * kChains * kLanes * threads / seconds;
}

double BytesPerSecond(int threads) {
  constexpr size_t kBytes = 256 << 20, kStreams = 8, kLength = kBytes / sizeof(Vector) / kStreams;
  auto* data = static_cast<Vector*>(std::aligned_alloc(2 << 20, kBytes * threads));
  madvise(data, kBytes * threads, MADV_HUGEPAGE);
  std::fill_n(data, kLength * kStreams * threads, Vector{} + opaque);
  const double seconds = BestSeconds(threads, [data](int thread) {
    const Vector* mine = data + thread * kLength * kStreams;
    Vector sum{};
    for (size_t i = 0; i + 1024 < kLength; ++i) {
      Vector row{};
#pragma GCC unroll kStreams
      for (size_t stream = 0; stream < kStreams; ++stream) row += mine[stream * (kLength - 67) + i];
      sum += row;
    }
    opaque = sum[0];
  });
  std::free(data);
  return 1.0 * (kLength - 1024) * kStreams * sizeof(Vector) * threads / seconds;
}

int main() {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  const int threads = CPU_COUNT(&cores);
  std::printf("%d threads: %.0f GFLOP/s, %.1f GB/s\n", threads, FlopsPerSecond(threads) / 1e9,
              BytesPerSecond(threads) / 1e9);
}
