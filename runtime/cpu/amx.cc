#include "runtime/cpu/amx.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace chorus::cpu {
namespace {

// The eight tile registers hold the sums, inputs and weights of a 2 by 2 product.
constexpr int SumsTile(int token_half, int panel_half) { return 2 * token_half + panel_half; }
constexpr int InputsTile(int token_half) { return 4 + token_half; }
constexpr int WeightsTile(int panel_half) { return 6 + panel_half; }

constexpr int kLineBytes = 64;

// In assembly, because GCC's intrinsics don't say that they read memory, and take no constants.
template <int kTile, typename T>
void Load(const T* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride * sizeof(T)), "n"(kTile)
               : "memory");
}

// Leaves the first cache to the weights.
template <int kTile>
void LoadOnce(const float* from, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride * sizeof(float)),
               "n"(kTile)
               : "memory");
}

template <int kTokenHalf, int kPanelHalf>
struct Sums {
  static constexpr int kTile = SumsTile(kTokenHalf, kPanelHalf);
  static constexpr int64_t kOffset =
      kSumsStride * kTokenHalf * kAmxRows + int64_t{kPanelHalf} * kHalfPanel;

  static void Begin(const float* sums, bool resume) {
    if (resume) return Load<kTile>(sums + kOffset, kSumsStride);
    asm volatile("tilezero %%tmm%c0" ::"n"(kTile));
  }
  static void AddProducts() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"n"(kTile), "n"(InputsTile(kTokenHalf)),
                 "n"(WeightsTile(kPanelHalf)));
  }
  static void Store(float* sums) {  // NOLINT(readability-non-const-parameter)
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(sums + kOffset),
                 "r"(kSumsStride * sizeof(float)), "n"(kTile)
                 : "memory");
  }
};

// What tells one configuration of the tiles from another.
struct TileShapes {
  int tokens[2];  // in each half; nothing beyond them is touched
  int input_bytes;

  bool operator==(const TileShapes&) const = default;
};

void ShapeTiles(const TileShapes& wanted) {
  thread_local TileShapes now = {};
  if (std::exchange(now, wanted) == wanted) return;

  struct alignas(kLineBytes) {
    uint8_t palette = 1;
    uint8_t unused[15] = {};
    uint16_t row_bytes[16] = {};
    uint8_t rows[16] = {};
  } shapes;
  std::fill_n(shapes.row_bytes, 8, kLineBytes);
  for (const int half : {0, 1}) {
    for (const int tile : {SumsTile(half, 0), SumsTile(half, 1), InputsTile(half)}) {
      shapes.rows[tile] = wanted.tokens[half];
    }
    shapes.row_bytes[InputsTile(half)] = wanted.input_bytes;
    shapes.rows[WeightsTile(half)] = wanted.input_bytes / 4;
  }
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

// Asks for a panel a few lines at a time, from places far apart. Each place starts one of the
// processor's own prefetchers, which together are half as fast again as one.
class PanelFetcher {
 public:
  PanelFetcher(const char* panel, int64_t bytes, int64_t steps)
      : next_(panel),
        end_(panel + bytes / kPlaces),
        place_stride_(bytes / kPlaces),
        step_bytes_(CeilDiv(place_stride_, steps)),
        due_(panel) {}

  void Step() {
    for (due_ = std::min(due_ + step_bytes_, end_); next_ < due_; next_ += kLineBytes) {
      for (int place = 0; place < kPlaces; ++place) {
        __builtin_prefetch(next_ + place * place_stride_, /*rw=*/0, /*locality=*/2);
      }
    }
  }

 private:
  static constexpr int kPlaces = 8;
  const char* next_;
  const char* end_;
  int64_t place_stride_;
  int64_t step_bytes_;
  const char* due_;
};

template <bool kBothHalves>
void MultiplyTile(const TileWork<AmxPair> work, PanelFetcher& fetcher) {
  const auto for_each_sums = [](auto visit) {
    visit(Sums<0, 0>());
    visit(Sums<0, 1>());
    if constexpr (kBothHalves) {
      visit(Sums<1, 0>());
      visit(Sums<1, 1>());
    }
  };
  for_each_sums([&](auto sums) { sums.Begin(work.sums, work.resume); });
  for (int64_t column = 0; column < work.depth; column += kGroupPairs) {
    const AmxPair* weights = work.weights + column * kPanelRows;
    LoadOnce<InputsTile(0)>(work.inputs + column, work.input_stride);
    Load<WeightsTile(0)>(weights, kPanelRows);
    Sums<0, 0>::AddProducts();
    Load<WeightsTile(1)>(weights + kHalfPanel, kPanelRows);
    Sums<0, 1>::AddProducts();
    if constexpr (kBothHalves) {
      LoadOnce<InputsTile(1)>(work.inputs + kAmxRows * work.input_stride + column,
                              work.input_stride);
      Sums<1, 0>::AddProducts();
      Sums<1, 1>::AddProducts();
    }
    fetcher.Step();
  }
  for_each_sums([&](auto sums) { sums.Store(work.sums); });
}

void MultiplyPanel(TileWork<AmxPair> work, int tokens) {
  PanelFetcher fetcher(work.prefetch, work.depth * work.prefetch_step,
                       CeilDiv(tokens, kAmxTokens) * work.depth / kGroupPairs);
  for (; tokens > 0; tokens -= kAmxTokens) {
    const int second_half = tokens > kAmxRows ? std::min(tokens - kAmxRows, kAmxRows) : kAmxRows;
    ShapeTiles({{std::min(tokens, kAmxRows), second_half}, kLineBytes});
    if (tokens > kAmxRows) {
      MultiplyTile<true>(work, fetcher);
    } else {
      MultiplyTile<false>(work, fetcher);
    }
    work.inputs += kAmxTokens * work.input_stride;
    work.sums += kAmxTokens * kSumsStride;
  }
}

template <int kTurn, int kPanelHalf>
void SumHalfOfRun(const uint8_t* weights,
                  int32_t* sums) {  // NOLINT(readability-non-const-parameter)
  constexpr int kTile = SumsTile(kTurn, kPanelHalf);
  constexpr int64_t kHalfBytes = int64_t{4} * kHalfPanel;
  asm volatile("tilezero %%tmm%c0" ::"n"(kTile));
  Load<WeightsTile(kPanelHalf)>(weights + kPanelHalf * kHalfBytes, 2 * kHalfBytes);
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"n"(kTile), "n"(InputsTile(kTurn)),
               "n"(WeightsTile(kPanelHalf)));
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(sums + int64_t{kPanelHalf} * kHalfPanel),
               "r"(2 * kHalfBytes), "n"(kTile)
               : "memory");
}

// Runs take the two halves of the registers in turn, so that one need not wait for the other.
template <int kTurn>
void SumRun(const AmxRuns& work, int64_t run) {
  const uint8_t* weights = work.weights + run * work.run_inputs * kPanelRows;
  int32_t* sums = work.sums + run * kAmxRows * kPanelRows;
  Load<InputsTile(kTurn)>(work.inputs + run * work.tokens * work.input_stride, work.input_stride);
  SumHalfOfRun<kTurn, 0>(weights, sums);
  SumHalfOfRun<kTurn, 1>(weights, sums);
}

bool SumsRunsRightly() {
  constexpr int kRuns = 2;
  constexpr int kTokens = 3;
  constexpr int kInputs = 32;
  int8_t inputs[kRuns][kTokens][kInputs];
  uint8_t weights[kRuns][kInputs / 4][kPanelRows][4];
  int32_t sums[kRuns][kAmxRows][kPanelRows];
  uint32_t state = 1;
  for (const auto bytes : {std::as_writable_bytes(std::span(inputs)).subspan(0),
                           std::as_writable_bytes(std::span(weights)).subspan(0)}) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>((state = state * 69069 + 1) >> 24);
  }
  SumRunsOnAmx({kTokens, kRuns, kInputs, inputs[0][0], kInputs, weights[0][0][0], sums[0][0]});
  for (int i = 0; i < kRuns * kTokens * kPanelRows; ++i) {
    const int run = i / kPanelRows / kTokens;
    const int token = i / kPanelRows % kTokens;
    const int row = i % kPanelRows;
    int32_t sum = 0;
    for (int k = 0; k < kInputs; ++k)
      sum += inputs[run][token][k] * weights[run][k / 4][row][k % 4];
    if (sum != sums[run][token][row]) return false;
  }
  return true;
}

constexpr unsigned kHasBf16 = 1U << 22;
constexpr unsigned kHasTiles = 1U << 24;
constexpr unsigned kHasIntegers = 1U << 25;

bool Enable(unsigned wanted) {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, since Linux 5.16
  constexpr int kTileData = 18;
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & wanted) == wanted &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

bool EnableAmx() { return Enable(kHasTiles | kHasBf16); }

bool HasAmxIntegers() { return Enable(kHasTiles | kHasIntegers) && SumsRunsRightly(); }

void SumRunsOnAmx(const AmxRuns& work) {
  ShapeTiles({{work.tokens, work.tokens}, work.run_inputs});
  for (int run = 0; run < work.runs; ++run) (run % 2 == 0 ? SumRun<0> : SumRun<1>)(work, run);
}

void MultiplyOnAmx(const TileWork<AmxPair>& work, int tokens, int panels) {
  TileWork<AmxPair> panel = work;
  for (int i = 0; i < panels; ++i) {
    MultiplyPanel(panel, tokens);
    panel.weights += work.panel_stride;
    panel.prefetch += work.panel_stride * sizeof(AmxPair);
    panel.sums += kPanelRows;
  }
}

}  // namespace chorus::cpu

#else

bool chorus::cpu::EnableAmx() { return false; }
bool chorus::cpu::HasAmxIntegers() { return false; }

#endif
