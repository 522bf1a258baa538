// The dense 16-bit matrix product. Its tiles give a token the same bits in any batch.
#include "runtime/cuda/kernels/few_token_product.cuh"
#include "runtime/cuda/kernels/product_tiles.cuh"

namespace chorus::cuda {
namespace {

// Sums are never split, so with few tokens only narrow tiles give every multiprocessor a share of
// the weights.
using SmallTiles = Tiling<16, 16, 256, 4, 16, 16, /*any_alignment=*/false, /*fetching_warps=*/3>;

// A Group of all the rows, in order.
struct AllTokens {
  __device__ static int64_t InputAt(int token, int64_t stride) { return token * stride; }
  __device__ static int64_t OutputAt(int token, int64_t stride) { return token * stride; }

  int tokens;
  int part = 0;
};

template <typename T, typename Tiles>
__global__ void __launch_bounds__(Tiles::kThreads, 2)
    TensorCoreProductKernel(Product<T> product, int tokens, int row_tiles) {
  AwaitEarlierKernels();
  MultiplyTile<T, Tiles>(product, AllTokens{tokens}, blockIdx.x, row_tiles);
}

template <typename Tiles>
int64_t BlocksFor(const LinearOp& op) {
  return CeilDiv(op.input.rows, Tiles::kTokens) * RowTiles(*op.weight, Tiles::kRows);
}

template <typename T, typename Tiles>
cudaError_t LaunchTiles(Queue queue, const LinearOp& op) {
  return Launch(queue, {BlocksFor<Tiles>(op), Tiles::kThreads, sizeof(Stages<T, Tiles>)},
                TensorCoreProductKernel<T, Tiles>, Product<T>(op), static_cast<int>(op.input.rows),
                RowTiles(*op.weight, Tiles::kRows));
}

}  // namespace

// The largest tiles that the tokens fill, and that leave few multiprocessors idle.
cudaError_t TensorCoreProduct(Queue queue, const LinearOp& op) {
  if (!queue.deterministic && FitsFewTokenProduct(op)) return FewTokenProduct(queue, op);
  return WithHalfType(op.weight->dtype, [&]<typename T>(T) {
    const int64_t tokens = op.input.rows;
    if (tokens > MediumTiles::kTokens && FitsDepth<LargeTiles>(*op.weight) &&
        BlocksFor<LargeTiles>(op) >= queue.multiprocessors) {
      return LaunchTiles<T, LargeTiles>(queue, op);
    }
    if (tokens > SmallTiles::kTokens && 2 * BlocksFor<MediumTiles>(op) >= queue.multiprocessors) {
      return LaunchTiles<T, MediumTiles>(queue, op);
    }
    return LaunchTiles<T, SmallTiles>(queue, op);
  });
}

}  // namespace chorus::cuda
