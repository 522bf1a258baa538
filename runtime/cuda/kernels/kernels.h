// Launches the kernels. Each call queues its work, and returns the launch's own result. Host code
// reaches them through table.h, as they are in a shared library.
#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "runtime/cuda/kernels/attention_work.h"
#include "runtime/cuda/kernels/chunked_scan_sizes.h"
#include "runtime/expert_ops.h"
#include "runtime/ops.h"
#include "runtime/quantized_rows.h"
#include "runtime/random_field.h"
#include "runtime/recurrence_op.h"
#include "runtime/sum_rows_op.h"

namespace chorus::cuda {

struct Queue {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  bool early_launch = false;  // see AwaitEarlierKernels; it needs sm_90
  bool deterministic = true;  // else a few tokens get kernels that sum in another order
};

// Matrices are row-major, part after part, and every row starts at a multiple of this. Quantised
// ones are as in QuantizedPlanes.
inline constexpr int kRowAlignment = 16;

inline Tensor ViewOf(const Matrix& matrix) {
  return {matrix.memory.data(), matrix.dtype, matrix.parts * matrix.rows, matrix.columns,
          RoundUp(matrix.columns, kRowAlignment / SizeOf(matrix.dtype))};
}

// The first part. Its rows go on through the others, unless groups are mapped. It is empty if the
// matrix is not quantised.
inline QuantizedRows CodesOf(const Matrix& matrix) {
  if (!matrix.format.is_quantized()) return {};
  return QuantizedPlanes(matrix).In(matrix.memory.data());
}

inline bool HasAlignedRows(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  return (address | tensor.stride * SizeOf(tensor.dtype)) % kRowAlignment == 0;
}

// Starts the library's copy of the CUDA runtime on this GPU, for the calling thread.
cudaError_t UseGpu(int index);

// random.cu
cudaError_t FillRandom(Queue queue, const RandomField& field, const Tensor& tensor);

// step.cu
// Whether the code that the driver has loaded for this GPU waits for earlier kernels, which code
// for chips before sm_90 cannot. A later GPU may be running such code too.
bool CanLaunchEarly();
cudaError_t ApplyPlan(Queue queue, const SeatState& seats, std::span<PlannedToken> tokens,
                      std::span<const BlockUpdate> updates);
cudaError_t Embed(Queue queue, const Batch& batch, const EmbedOp& op);
cudaError_t RopeTable(Queue queue, const Batch& batch, const RopeTableOp& op);

// A 16-bit tensor again in E4M3, for a product on FP8 tensor cores. Its rows have a multiple of 16
// columns, and no gaps between them.
struct Fp8Rows {
  uint8_t* codes = nullptr;  // null for none
  float* scales = nullptr;   // one for each row
};

// norms.cu and rowwise.cu. Those that take a `copy` also write their output there.
cudaError_t AddNorm(Queue queue, const AddNormOp& op, Fp8Rows copy);
cudaError_t GatedNorm(Queue queue, const GatedNormOp& op);
cudaError_t Rescale(Queue queue, const RescaleOp& op);
cudaError_t CopyHeads(Queue queue, const CopyHeadsOp& op);
// Does the rest of `op`, given its bare `products`, [tokens, weight rows].
cudaError_t Activate(Queue queue, const Tensor& products, const LinearOp& op, Fp8Rows copy);
cudaError_t QuantizeRows(Queue queue, const Tensor& rows, Fp8Rows copy);
// Rounds at least the rows of the input that this rank's routes have.
cudaError_t QuantizeRoutedRows(Queue queue, const ExpertLinearOp& op, Fp8Rows copy);
// For a weight with regular groups, writes each value's whole scale as [groups, rows], and repeats
// the tokens' scales as [groups, tokens].
cudaError_t SpreadScales(Queue queue, const Matrix& weight, float* weight_scales,
                         std::span<const float> of_tokens, float* input_scales);
cudaError_t JoinShares(Queue queue, const JoinSharesOp& op);
cudaError_t GatherRows(Queue queue, const Tensor& from, std::span<const LogitsRequest> requests,
                       const Tensor& to);

// routing.cu
cudaError_t ChooseRoutes(Queue queue, const RouteOp& op);
cudaError_t SortRoutes(Queue queue, const SortRoutesOp& op);
cudaError_t CombineExperts(Queue queue, const CombineExpertsOp& op);
cudaError_t SumRows(Queue queue, const SumRowsOp& op);

// Which rows and columns of a product's tensors go with each part of its weight.
struct Grouping {
  int parts = 1;
  int rows = 0;           // of each head, or at most of all experts together
  int usual_rows = rows;  // of one part
  // For experts, as in ExpertLinearOp.
  const int32_t* offsets = nullptr;
  const int32_t* order = nullptr;
  int routes_per_input = 1;
  // For heads, as in HeadLinearOp.
  int input_step = 0;
  int output_step = 0;
};

// Our own products. In a deterministic queue, every sum walks the inputs in order. The first two
// take 16-bit operands, and the first needs HasAlignedRows(op.input). They don't take a quantised
// weight, for which there is QuantizedProduct. FloatProduct takes either kind.
cudaError_t TensorCoreProduct(Queue queue, const LinearOp& op);
cudaError_t GroupedProduct(Queue queue, const LinearOp& op, const Grouping& grouping);
cudaError_t QuantizedProduct(Queue queue, const LinearOp& op, const Grouping& grouping);
cudaError_t FloatProduct(Queue queue, const LinearOp& op, const Grouping& grouping);
// hopper/product.cu, for sm_90 alone and where its candidate supports the op. The rows of the input
// and of a 16-bit output are aligned. It multiplies by `inputs` if there are any, and else should
// give the bits of the products above.
cudaError_t WarpGroupProduct(Queue queue, const LinearOp& op, const Grouping& grouping,
                             Fp8Rows inputs);
// Fills the aligned rows of `output` from a quantised 16-bit matrix of one part.
cudaError_t WidenRows(Queue queue, const Matrix& weight, int64_t first_row, const Tensor& output);

// Normalises and rotates the queries in place, and puts the finished keys and values in the cache.
cudaError_t PrepareAttention(Queue queue, const Batch& batch, const AttentionOp& op);
cudaError_t PlainAttention(Queue queue, const Batch& batch, const AttentionOp& op);
cudaError_t FlashAttention(Queue queue, const Batch& batch, const AttentionOp& op,
                           const AttentionWork& work);

// expand_latents.cu, for 16-bit dtypes and head sizes in multiples of 8. Each aligned row of
// `slots` gets a cache slot, widened if that has codes, and its own number in `row_numbers`.
cudaError_t GatherSlots(Queue queue, const SeatState& seats,
                        std::span<const GatheredContext> contexts, const KvCacheView& cache,
                        const Tensor& slots, int32_t* row_numbers);
// A weight that turns a cache slot into a whole key for each of the first heads of `key_up`, which
// is as in LatentExpansion: it projects the latent, and passes the rotated part on.
cudaError_t MakeKeyWeight(Queue queue, const Matrix& key_up, const Tensor& weight);

// A step's runs: the tokens that each sequence has in it. Only the device knows their lengths, so
// that one graph serves all steps with as many tokens.
struct RunList {
  // The first token of each run, and then the number of tokens. Null if each token is a run.
  const int32_t* starts = nullptr;
  const int32_t* count = nullptr;
  int most = 0;  // that `count` may be; it sizes the grids
};
cudaError_t Recur(Queue queue, const Batch& batch, const RecurrenceOp& op, RunList runs);
// Does the same with other rounding, taking long runs a chunk of tokens at a time on the tensor
// cores. It needs FitsChunkedScan, and ChunkedScanScratchBytes of `scratch`, aligned to 16 bytes.
cudaError_t ChunkedRecur(Queue queue, const Batch& batch, const RecurrenceOp& op, RunList runs,
                         std::byte* scratch);

// Each is [logits rows, vocabulary].
struct SamplerScratch {
  float* penalized = nullptr;
  int32_t* integers = nullptr;
};
inline constexpr int64_t kMaxVocabSize = int64_t{1} << 25;  // for sums in fixed point
cudaError_t Sample(Queue queue, const Batch& batch, const SampleOp& op, SamplerScratch scratch);

}  // namespace chorus::cuda
