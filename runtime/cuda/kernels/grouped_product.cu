// The 16-bit product of experts and heads, whose tiles find their tokens on the device.
#include "runtime/cuda/kernels/groups.cuh"
#include "runtime/cuda/kernels/product_tiles.cuh"

namespace chorus::cuda {
namespace {

// Several experts share out the multiprocessors, so a few tokens can have wider tiles than usual.
using FewTokenTiles = Tiling<16, 64, 64, 4, 16, 16, /*any_alignment=*/true>;

template <typename T, typename Tiles>
__global__ void __launch_bounds__(Tiles::kThreads, 2)
    GroupedProductKernel(Product<T> product, Grouping grouping, int row_tiles) {
  AwaitEarlierKernels();
  for (int block = blockIdx.x;; block += gridDim.x) {
    const Group group = FindGroup(grouping, block / row_tiles, Tiles::kTokens);
    if (group.tokens == 0) return;
    MultiplyTile<T, Tiles>(product, group, block - group.first_tile * row_tiles, row_tiles);
    __syncthreads();  // the stages are free again
  }
}

template <typename T, typename Tiles>
cudaError_t LaunchTiles(Queue queue, const LinearOp& op, const Grouping& grouping) {
  const int row_tiles = RowTiles(*op.weight, Tiles::kRows);
  const Grid grid{GroupedBlocks(queue, grouping, Tiles::kTokens, row_tiles), Tiles::kThreads,
                  sizeof(Stages<T, Tiles>)};
  return Launch(queue, grid, GroupedProductKernel<T, Tiles>, Product<T>(op), grouping, row_tiles);
}

}  // namespace

// Larger tiles once an average group overflows the smaller ones.
cudaError_t GroupedProduct(Queue queue, const LinearOp& op, const Grouping& grouping) {
  const bool aligned = HasAlignedRows(op.input) && grouping.input_step % kChunkValues == 0;
  const int tokens = grouping.usual_rows;
  return WithHalfType(op.weight->dtype, [&]<typename T>(T) {
    if (aligned && tokens > MediumTiles::kTokens && FitsDepth<LargeTiles>(*op.weight)) {
      return LaunchTiles<T, LargeTiles>(queue, op, grouping);
    }
    if (aligned && tokens > FewTokenTiles::kTokens) {
      return LaunchTiles<T, MediumTiles>(queue, op, grouping);
    }
    return LaunchTiles<T, FewTokenTiles>(queue, op, grouping);
  });
}

}  // namespace chorus::cuda
