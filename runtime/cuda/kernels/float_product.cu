// The fp32 matrix product of --deterministic, experts and heads, which tensor cores would round to
// 10 bits.
#include "runtime/cuda/kernels/epilogue.cuh"
#include "runtime/cuda/kernels/groups.cuh"
#include "runtime/cuda/kernels/ptx.cuh"

namespace chorus::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpTokens = 8;
constexpr int kTokens = kWarps * kWarpTokens;
constexpr int kDepth = kWarpLanes;

struct Operands {
  float inputs[kTokens][kDepth];
  float weights[2][kWarpLanes][kDepth + 1];  // both halves if gated; the padding spreads the banks
};

// A lane sums one output for its warp's tokens.
__device__ __forceinline__ void MultiplyTile(const Product<float>& product,
                                             const QuantizedRows& codes, const Group& group,
                                             int block) {
  auto& shared = SharedMemory<Operands>();
  const Epilogue<float>& epilogue = product.epilogue;
  const int tokens = group.tokens;
  const int depth = product.depth;
  const auto weight_at = [&](int row, int column) {
    return codes.format.is_quantized()
               ? codes.Part(group.part).Value(row, column)
               : product.weight[group.part * product.part_rows + row][column];
  };
  const int token_tiles = CeilDiv(tokens, kTokens);
  const int first_token = block % token_tiles * kTokens + Warp() * kWarpTokens;
  const int first_column = block / token_tiles * kWarpLanes;
  auto* inputs = shared.inputs + Warp() * kWarpTokens;

  float sums[kWarpTokens] = {};
  float ups[kWarpTokens] = {};
  for (int first = 0; first < depth; first += kDepth) {
    const int at = first + Lane();
    for (int t = 0; t < kWarpTokens; ++t) {
      const bool present = at < depth && first_token + t < tokens;
      inputs[t][Lane()] =
          present ? product.input.data[group.InputAt(first_token + t, product.input.stride) + at]
                  : 0;
    }
    for (int row = Warp(); row < kWarpLanes; row += kWarps) {
      const int column = first_column + row;
      const bool present = at < depth && column < epilogue.outputs;
      shared.weights[0][row][Lane()] = present ? weight_at(column, at) : 0;
      shared.weights[1][row][Lane()] =
          present && epilogue.gated ? weight_at(epilogue.outputs + column, at) : 0;
    }
    __syncthreads();
    for (int k = 0; k < kDepth && first_token < tokens; ++k) {
#pragma unroll
      for (int t = 0; t < kWarpTokens; ++t) {
        sums[t] = fmaf(inputs[t][k], shared.weights[0][Lane()][k], sums[t]);
        if (epilogue.gated) ups[t] = fmaf(inputs[t][k], shared.weights[1][Lane()][k], ups[t]);
      }
    }
    __syncthreads();
  }

  const int column = first_column + Lane();
#pragma unroll
  for (int t = 0; t < kWarpTokens; ++t) {
    if (first_token + t < tokens && column < epilogue.outputs) {
      product.output.data[group.OutputAt(first_token + t, product.output.stride) + column] =
          epilogue(column, sums[t], ups[t], group.part);
    }
  }
}

__global__ void __launch_bounds__(kWarps* kWarpLanes, 4)
    FloatProductKernel(Product<float> product, QuantizedRows codes, Grouping grouping,
                       int column_tiles) {
  AwaitEarlierKernels();
  for (int block = blockIdx.x;; block += gridDim.x) {
    const Group group = FindGroup(grouping, block / column_tiles, kTokens);
    if (group.tokens == 0) return;
    MultiplyTile(product, codes, group, block - group.first_tile * column_tiles);
  }
}

}  // namespace

cudaError_t FloatProduct(Queue queue, const LinearOp& op, const Grouping& grouping) {
  const auto column_tiles = static_cast<int>(CeilDiv(op.weight->outputs(), kWarpLanes));
  const Grid grid{GroupedBlocks(queue, grouping, kTokens, column_tiles), kWarps * kWarpLanes,
                  sizeof(Operands)};
  return Launch(queue, grid, FloatProductKernel, Product<float>(op), CodesOf(*op.weight), grouping,
                column_tiles);
}

}  // namespace chorus::cuda
