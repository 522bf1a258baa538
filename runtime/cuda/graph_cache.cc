#include "runtime/cuda/graph_cache.h"

#include "util/status.h"

namespace chorus::cuda {

absl::Status GraphCache::Run(Kind kind, absl::FunctionRef<absl::Status()> queue) {
  RETURN_IF_ERROR(stream_.status());
  const auto [entry, first_step] = graphs_.try_emplace(kind);
  if (first_step) return queue();
  Executable& graph = entry->second;
  if (graph == nullptr) {
    absl::StatusOr<Executable> captured = Capture(queue);
    stream_.Check(Annotate(captured.status(), "while recording a graph (see --no-cuda-graphs)"));
    RETURN_IF_ERROR(stream_.status());
    graph = *std::move(captured);
  }
  stream_.Run("launch a graph", [&] { return cudaGraphLaunch(graph.get(), stream_.handle()); });
  return stream_.status();
}

absl::StatusOr<GraphCache::Executable> GraphCache::Capture(
    absl::FunctionRef<absl::Status()> queue) {
  // In the global mode, calls on NCCL's own threads could spoil the capture.
  RETURN_IF_ERROR(
      StatusOf(cudaStreamBeginCapture(stream_.handle(), cudaStreamCaptureModeThreadLocal),
               "begin a capture"));
  const absl::Status queued = queue();
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream_.handle(), &graph);
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
  RETURN_IF_ERROR(queued);
  RETURN_IF_ERROR(StatusOf(ended, "end a capture"));
  cudaGraphExec_t executable = nullptr;
  RETURN_IF_ERROR(StatusOf(cudaGraphInstantiate(&executable, graph, 0), "instantiate a graph"));
  return Executable(executable);
}

}  // namespace chorus::cuda
