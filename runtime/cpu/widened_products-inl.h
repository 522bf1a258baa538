// Feeds the usual tiles from a quantised matrix. Included once for each target.
#if defined(CHORUS_RUNTIME_CPU_WIDENED_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_WIDENED_PRODUCTS_INL_H
#undef CHORUS_RUNTIME_CPU_WIDENED_PRODUCTS_INL_H
#else
#define CHORUS_RUNTIME_CPU_WIDENED_PRODUCTS_INL_H
#endif

#include <algorithm>
#include <optional>

#include "runtime/cpu/linear_tiles-inl.h"
#include "runtime/cpu/quantized_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// A quantised matrix is widened a piece at a time, into panels of pairs or of floats.
template <typename T>
constexpr bool kHoldsWidened = kIsPair<T> || std::is_same_v<T, float>;

template <typename Function>
void WithWeightType(const MatrixShape& weight, const LinearScratch& scratch, Function function) {
  WithProductType(weight.dtype, scratch.bf16_products, [&]<typename T>(T value) {
    if (!kHoldsWidened<T> && weight.format.is_quantized()) return function(0.0F);
    function(value);
  });
}

// The pieces are so short that they stay in the first cache.
template <typename T>
void StreamWidened(const Product& op, const Tensor& input, int64_t first_panel,
                   int64_t stream_length, int64_t streams, float* sums) {
  constexpr int64_t kColumns = kTaskPanels * kCodeBlock;  // of all streams together
  const QuantizedPanels layout(*op.weight);
  const int64_t depth = PanelDepth<T>(*op.weight);
  const int64_t step = kTaskPanels / streams * kCodeBlock;
  HWY_ALIGN T widened[kColumns * kPanelRows];
  for (int64_t first = 0; first < depth; first += step) {
    const Range columns{first, std::min(first + step, depth)};
    for (int64_t stream = 0; stream < streams; ++stream) {
      WidenPanel(*op.weight, layout.At(*op.weight, op.part, first_panel + stream * stream_length),
                 columns, widened + stream * step * kPanelRows);
    }
    const TileWork<T> work{.inputs = input.row(0) + first,
                           .input_stride = input.stride,
                           .depth = columns.size(),
                           .weights = widened,
                           .panel_stride = step * kPanelRows,
                           .sums = sums,
                           .resume = first > 0,
                           .prefetch = reinterpret_cast<const char*>(widened),
                           .prefetch_step = 0};
    MultiplyPanels(work, op.tokens, streams);
  }
}

// Gives the pieces of a matrix's panels as T, and says where they are stored.
template <typename T>
class PanelPieces {
 public:
  explicit PanelPieces(const Product& op) : weight_(*op.weight), part_(op.part) {
    if (weight_.format.is_quantized()) quantized_.emplace(weight_);
  }

  // For each column of T.
  int64_t stored_bytes() const {
    if (!quantized_) return kPanelRows * sizeof(T);
    return (kIsPair<T> ? 2 : 1) * kPanelRows * BitsOf(weight_.format.code) / 8;
  }

  const char* Stored(int64_t panel, int64_t column) const {
    const void* start = PackedPanel<T>(weight_, part_, panel);
    if (quantized_) start = quantized_->At(weight_, part_, panel).codes;
    return static_cast<const char*>(start) + column * stored_bytes();
  }

  // It lasts until the next call.
  const T* Get(int64_t panel, Range columns) {
    if constexpr (kHoldsWidened<T>) {
      if (quantized_) {
        WidenPanel(weight_, quantized_->At(weight_, part_, panel), columns, widened_);
        return widened_;
      }
    }
    return reinterpret_cast<const T*>(Stored(panel, columns.begin));
  }

 private:
  HWY_ALIGN T widened_[kHoldsWidened<T> ? kPieceInputs * kPanelRows : 1];
  const Matrix& weight_;
  int64_t part_;
  std::optional<QuantizedPanels> quantized_;
};

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
