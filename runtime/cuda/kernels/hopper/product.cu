// Hopper's matrix product, dense or for experts: the choice of its tiles, and its launch.
#include <array>

#include "runtime/cuda/kernels/hopper/kernel.cuh"

namespace chorus::cuda {
namespace hopper {
namespace {

// The driver's function, or null.
auto BoxEncoder() {
  static void* const function = [] {
    void* found = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault,
                                     nullptr);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault, nullptr);
#endif
    return found;
  }();
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// A tensor of bytes, and the size of its boxes. The first dimension runs along a row.
struct Boxes {
  const void* data;
  std::array<cuuint64_t, 4> sizes;
  std::array<cuuint64_t, 3> strides;
  std::array<cuuint32_t, 4> box;

  bool Encode(CUtensorMap& map) const {
    constexpr cuuint32_t kEveryValue[] = {1, 1, 1, 1};
    if (BoxEncoder() == nullptr) return false;
    return BoxEncoder()(
               &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, sizes.size(), const_cast<void*>(data),
               sizes.data(), strides.data(), box.data(), kEveryValue, CU_TENSOR_MAP_INTERLEAVE_NONE,
               box[0] == kLineBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
  }
};

Boxes DescribeRows(const void* data, cuuint64_t rows, cuuint64_t row_bytes, cuuint64_t pitch,
                   cuuint32_t box_rows, cuuint32_t box_bytes) {
  return {data, {row_bytes, rows, 1, 1}, {pitch, pitch, pitch}, {box_bytes, box_rows, 1, 1}};
}

// All parts count as one matrix. Of a gated one, a box takes 8 rows from each half in turn.
template <typename Form>
Boxes DescribeWeight(const Matrix& weight) {
  const cuuint64_t rows = weight.parts * weight.rows;
  const cuuint64_t pitch =
      Form::kScaled ? CodesOf(weight).code_pitch() : weight.columns * sizeof(Element);
  if (!weight.gated)
    return DescribeRows(weight.memory.data(), rows, pitch, pitch, Form::kRows, Form::kRowBytes);
  return {weight.memory.data(),
          {pitch, 8, 2, (rows - weight.outputs()) / 8},
          {pitch, weight.outputs() * pitch, 8 * pitch},
          {Form::kRowBytes, 8, 2, Form::kRows / 16}};
}

template <typename Form>
Cut CutFor(const Matrix& weight, int tile_tokens) {
  const int spans = weight.format.group_size % Form::kDepth == 0 ? 1 : Form::kMostSpans;
  const int stage_bytes = Form::kRows * Form::kRowBytes +
                          Form::kTokenLines * tile_tokens * kLineBytes +
                          (Form::kScaled ? spans * Form::kRows * int{sizeof(SpanScale)} : 0);
  return {.tile_tokens = tile_tokens,
          .row_tiles = RowTiles(weight, Form::kRows),
          .steps = static_cast<int>(CeilDiv(weight.columns, Form::kDepth)),
          .spans = spans,
          .stages = std::min<int>(kMostStages, (kSharedBytes - sizeof(SharedHead)) / stage_bytes),
          .stage_bytes = stage_bytes};
}

struct Estimate {
  int tile_tokens;
  double cycles;
};

// Estimates how long the multiprocessor with the most tiles takes. The constants are fitted to
// dense bf16 products on an H200. Steps in FP8 take about a third longer at every size.
template <typename Form>
double CyclesFor(Queue queue, const Matrix& weight, const Grouping& grouping, int tile_tokens) {
  constexpr double kCyclesOfAStep = Form::kSlabs == 1 ? 440 : 360;
  constexpr double kCyclesOfAToken = Form::kSlabs == 1 ? 1.2 : 6;  // in a step
  constexpr double kCyclesBetweenTiles = 1500;
  constexpr double kBytesInACycle = 30;  // that one multiprocessor gets from the GPU's memory
  const int64_t busy_parts = std::min(grouping.parts, grouping.rows);
  const int64_t tokens = std::max(grouping.usual_rows, 1);
  const int64_t token_tiles = CeilDiv(tokens, tile_tokens);
  const int width = WidthFor<Form>(CeilDiv(tokens, token_tiles));
  const int64_t turns =
      CeilDiv(busy_parts * token_tiles * RowTiles(weight, Form::kRows), queue.multiprocessors);
  const double multiplying = kCyclesOfAStep + kCyclesOfAToken * width;
  const double fetching = Form::kRows * Form::kRowBytes / (kBytesInACycle * token_tiles);
  const double steps = 1.0 * weight.columns / Form::kDepth;
  return turns * (steps * std::max(multiplying, fetching) + kCyclesBetweenTiles);
}

template <typename Form>
Estimate BestWidth(Queue queue, const Matrix& weight, const Grouping& grouping) {
  const auto estimate = [&](int tokens) {
    return Estimate{tokens, CyclesFor<Form>(queue, weight, grouping, tokens)};
  };
  // An expert may have many more tokens than usual, and a tile costs only as much as it has.
  if (grouping.offsets != nullptr)
    return estimate(std::min(WidthFor<Form>(4 * grouping.usual_rows + 1), kMostTileTokens));
  Estimate best = estimate(kTokenStep);
  for (int tokens = kTokenStep; tokens < kMostTileTokens;) {
    tokens = WidthFor<Form>(tokens + 1);
    if (const Estimate wider = estimate(tokens); wider.cycles < best.cycles) best = wider;
  }
  return best;
}

template <typename Form>
cudaError_t LaunchForm(Queue queue, const LinearOp& op, const Grouping& grouping, Fp8Rows inputs,
                       int tile_tokens) {
  const Cut cut = CutFor<Form>(*op.weight, tile_tokens);
  Job job{{}, {}, Product<Element>(op), Codes(*op.weight), inputs, grouping, cut};
  const int64_t columns = op.input.columns;
  const Boxes input_boxes =
      Form::kFp8Inputs
          ? DescribeRows(inputs.codes, op.input.rows, columns, columns, tile_tokens, kLineBytes)
          : DescribeRows(op.input.data, op.input.rows, columns * sizeof(Element),
                         op.input.stride * sizeof(Element), tile_tokens, kLineBytes);
  if (!DescribeWeight<Form>(*op.weight).Encode(job.weight_boxes) ||
      !input_boxes.Encode(job.input_boxes)) {
    return cudaErrorInvalidValue;
  }
  const int64_t blocks = std::min<int64_t>(
      GroupedBlocks(queue, grouping, tile_tokens, cut.row_tiles), queue.multiprocessors);
  return Launch(queue, {blocks, kThreads, kSharedBytes}, WarpGroupProductKernel<Form>, job);
}

template <CodeType kCode, bool kFp8Inputs = false>
cudaError_t LaunchCode(Queue queue, const LinearOp& op, const Grouping& grouping, Fp8Rows inputs) {
  using Short = Form<kCode, kFp8Inputs, 1>;
  const Estimate by_short = BestWidth<Short>(queue, *op.weight, grouping);
  if constexpr (!Short::kWidens) {
    using Tall = Form<kCode, kFp8Inputs, 2>;
    const Estimate by_tall = BestWidth<Tall>(queue, *op.weight, grouping);
    if (by_tall.cycles < by_short.cycles)
      return LaunchForm<Tall>(queue, op, grouping, inputs, by_tall.tile_tokens);
  }
  return LaunchForm<Short>(queue, op, grouping, inputs, by_short.tile_tokens);
}

}  // namespace
}  // namespace hopper

cudaError_t WarpGroupProduct(Queue queue, const LinearOp& op, const Grouping& grouping,
                             Fp8Rows inputs) {
  using hopper::LaunchCode;
  using enum CodeType;
  if (grouping.rows == 0) return cudaSuccess;
  if (inputs.codes != nullptr) return LaunchCode<kFp8, true>(queue, op, grouping, inputs);
  switch (op.weight->format.code) {
    case kNone:
      return LaunchCode<kNone>(queue, op, grouping, inputs);
    case kInt4:
      return LaunchCode<kInt4>(queue, op, grouping, inputs);
    case kInt8:
      return LaunchCode<kInt8>(queue, op, grouping, inputs);
    case kFp8:
      return LaunchCode<kFp8>(queue, op, grouping, inputs);
    case kFp4:
      return LaunchCode<kFp4>(queue, op, grouping, inputs);
  }
  return cudaErrorInvalidValue;
}

}  // namespace chorus::cuda
